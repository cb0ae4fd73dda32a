"""The code in the README, the docs and the examples runs as it is written."""

import ast
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from graphs import needs_pyg_lib
from typer.testing import CliRunner

from torch_spottarget.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"```(python|sh)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.fixture
def example(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        monkeypatch.setitem(sys.modules, "outdated", None)
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("page", list(filter(blocks, PAGES)), ids=lambda page: page.name)
def test_code_in_the_pages(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / "sample_tables.py"))
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        for line in re.findall(r"(?m)^spottarget (.*)", code):
            result = CliRunner().invoke(app, shlex.split(line))
            assert result.exit_code == 0, (line, result.output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [title.lower().replace(" ", "-") for title in titles]


def test_the_reference_is_current():
    built = runpy.run_path(str(ROOT / "docs" / "build_api.py"))
    assert built["page"]() == built["PAGE"].read_text("utf-8"), "run `make docs`"


@pytest.mark.parametrize(
    "name, metric, floor",
    [
        pytest.param("sage_with_hook", "auc", 0.9, marks=needs_pyg_lib),
        ("recommendation", "auc", 0.9),
        ("temporal_links", "auc", 0.9),
        ("seal", "auc", 0.9),
        ("red_gnn", "hits@1", 0.6),
    ],
)
def test_short_examples_learn(example, name, metric, floor):
    assert ast.literal_eval(example(name))[metric] > floor


def test_ogb_example(example, real):
    out = example("ogb_ddi", real / "ogbl_ddi.tar.xz", "--model", "sage", "--steps", 10)
    ours, theirs = map(float, re.findall(r"\d\.[\de-]+", out))
    assert ours == pytest.approx(theirs)


def test_usair_example(example, real):
    out = example("usair_table", real / "USAir", "--seeds", 1, "--steps", 5)
    assert [line.split()[1] for line in out.splitlines()[1:]] == ["sage", "gcn", "gatv2", "seal"]


def test_disgenet_example(example, real):
    out = example("disgenet", real / "DisGeNET", "--seeds", 1, "--epochs", 1)
    nothing, low_degree, _ = map(float, re.findall(r"(?m)^\| \w+ \| ([\d.]+)", out))
    assert low_degree > nothing
