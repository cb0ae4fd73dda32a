"""Writes api.md from the docstrings. Run it with `make docs`."""

import inspect
import re
from pathlib import Path

import torch_spottarget as st
from torch_spottarget.leakage.exclusion import Exclusion
from torch_spottarget.nn.encoder import Encoder
from torch_spottarget.nn.relational_conv import RelationalConv
from torch_spottarget.tasks.answering import Answering
from torch_spottarget.tasks.estimator import Estimator

PAGE = Path(__file__).with_name("api.md")
HEAD = "# API reference\n\nBuilt from the docstrings by `make docs`. `st` is `torch_spottarget`.\n"
SECTIONS = {
    "Library": {f"st.{name}": getattr(st, name) for name in st.__all__ if name != "nn"},
    "Layers and models": {f"st.nn.{name}": getattr(st.nn, name) for name in st.nn.__all__},
    "Shared arguments and methods": {
        kind.__name__: kind for kind in (Estimator, Answering, Exclusion, Encoder, RelationalConv)
    },
    "Settings": {kind.__name__: kind for kind in st.KGCompleter.groups + st.LinkPredictor.groups},
}
INTERNAL = {"bind", "filter_fn", "group", "hidden", "is_edge", "with_relations", "restore"}
INTERNAL |= {"limits", "require_flippable", "rival_links", "task", "collate_fn"}
INTERNAL |= {"layer", "make_conv", "prepare", "propagate", "relations", "weights"}


def signature(item):
    found = inspect.signature(item.__init__ if inspect.isclass(item) else item)
    plain = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(plain)).replace("<factory>", "...")


def markdown(doc):
    """Google's sections as lists, and examples as code."""
    parts = []
    for block in inspect.cleandoc(doc).split("\n\n"):
        title, _, body = block.partition(":\n")
        body = inspect.cleandoc("\n" + body)
        if title == "Example":
            parts.append(f"```pycon\n{body}\n```")
            continue
        if title in ("Args", "Attributes"):
            entries = re.sub(r"(?m)^([\w*]+):", r"- `\1`:", body.replace("\n    ", "\n  "))
            block = entries if title == "Args" else f"Attributes:\n\n{entries}"
        elif title == "Returns":
            block = f"Returns {body}"
        parts.append(re.sub(r":\w+:`(?:~[\w.]*\.)?", "`", block).replace("``", "`"))
    return "\n\n".join(parts)


def page():
    parts = [HEAD]
    for section, items in SECTIONS.items():
        parts.append(f"## {section}\n")
        for name, item in items.items():
            parts.append(
                f"### {name}\n\n`{name}{signature(item) if has_signature(item) else ''}`\n"
            )
            parts.append(markdown(item.__doc__) + "\n")
            for key in sorted(vars(item).keys() - INTERNAL) if inspect.isclass(item) else ():
                method = getattr(item, key, None)
                if key[0] != "_" and callable(method) and method.__doc__:
                    parts.append(f"#### `{key}{signature(method)}`\n\n{markdown(method.__doc__)}\n")
    return "\n".join(parts)


def has_signature(item):
    return not (inspect.isclass(item) and issubclass(item, Exception))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
