"""One self-contained HTML page."""

import base64
import html
import io
import os
import warnings
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from torch_spottarget.leakage.tabular import Tabular
from torch_spottarget.report.plots import figures

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>spottarget report</title>
<style>
body { font: 15px/1.4 system-ui, sans-serif; max-width: 1140px; margin: 2em auto; padding: 0 1em }
section { overflow-x: auto; border-top: 1px solid #888; margin-top: 2em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .25em 1.2em .25em 0 }
td { border-top: 1px solid #ddd }
img { width: 560px; max-width: 100%; vertical-align: top; margin-top: 1em }
</style>
<h1>spottarget report</h1>
"""


def write_report(path: str | os.PathLike[str], *results: Tabular) -> None:
    """Writes the tables and plots of some results to one page, which loads nothing else.

    Args:
        *results: From ``evaluate``, ``summary``, ``predict``, :func:`audit` or :func:`compare`.

    Example:
        >>> write_report("report.html", model.evaluate(), model.summary())
    """
    sections = (
        f"<section>{result._repr_html_()}{''.join(map(_image, figures(result)))}</section>\n"
        for result in results
    )
    Path(path).write_text(_HEAD + "".join(sections) + "</html>\n", encoding="utf-8")


def _image(figure: Figure) -> str:
    out = io.BytesIO()
    # The browser draws the text, in whatever script the names are.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(out, format="svg", metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(out.getvalue()).decode()
    return f'<img alt="{html.escape(figure.get_suptitle())}" src="{source}">'
