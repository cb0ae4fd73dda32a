import base64
import json
import re
import subprocess
import sys

import pytest
from graphs import communities
from typer.testing import CliRunner

import torch_spottarget as st
from torch_spottarget.cli import app
from torch_spottarget.cli.options import seconds
from torch_spottarget.datasets.demo import family_graph
from torch_spottarget.datasets.writer import write_table

ODD = ["=1+1", "<b>$x$", "[red]a\x1b[2J"]


def run(*args, status=0):
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in args else result


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    names = [*ODD, *(f"n {i}" for i in range(3, 120))]
    lines = (f"{names[u]},{names[v]}\n" for u, v in communities().t().tolist())
    (folder / "pairs.csv").write_text("from,to\n" + "".join(lines))
    columns = family_graph().columns(family_graph().links())
    columns["relation"] = [name.replace("has uncle", ODD[1]) for name in columns["relation"]]
    write_table(columns, folder / "triples.tsv")
    run(
        "fit",
        folder / "pairs.csv",
        "--out",
        folder / "pairs",
        "--max-steps",
        20,
        "--degree-threshold",
        "inf",
    )
    run(
        "fit",
        folder / "triples.tsv",
        "--out",
        folder / "triples",
        "--max-steps",
        20,
        "--set",
        "channels=16",
        "--json",
    )
    return folder


@pytest.mark.parametrize("source, status", [("n 50", 0), ("nobody", 2)])
def test_a_process_of_its_own_prints_and_gives_its_status(folder, source, status):
    words = "predict", folder / "pairs", "--source", source, "--json"
    command = [sys.executable, "-m", "torch_spottarget", *words]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    assert "nobody" in done.stderr if status else len(json.loads(done.stdout)) == 10


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "torch_spottarget", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "typer" in result.stderr and not re.search(r"\| +(torch|numpy)$", result.stderr, re.M)


@pytest.mark.parametrize("name", ["pairs", "triples"])
def test_evaluate(folder, name):
    result = run("evaluate", folder / name, "--json", "--report", folder / "report.html")
    assert result.keys() >= {"metrics", "baselines", "by_degree", "protocol"}
    assert all(row.keys() == result["metrics"].keys() for row in result["baselines"].values())
    page = (folder / "report.html").read_text()
    plots = [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]*)', page)]
    assert len(plots) >= 2 and "http" not in page.replace("http-equiv", "")
    assert not any("<b>" in text for text in (page, *plots))
    assert name == "pairs" or all("&lt;b&gt;$x$" in text for text in (page, "".join(plots)))


def test_predict(folder):
    found = run("predict", folder / "pairs", "--source", "n 50", "-k", 999, "--json")
    assert list(found[0]) == ["source", "relation", "target", "score"]
    table = run("predict", folder / "pairs", "--target", "n 50", "-k", 999).stdout
    assert "=1+1" in table and "<b>$x$" in table and "[red]a" in table and "\x1b" not in table
    person = st.load(folder / "triples").graph.nodes[0]
    explained = run(
        "predict",
        folder / "triples",
        "--source",
        person,
        "--relation",
        "has aunt",
        "--explain",
        "--json",
    )
    assert len(explained) == 10 and any(row["paths"] for row in explained)


def test_a_file_of_queries(folder):
    (folder / "queries.csv").write_text("source,target\nn 50,\n,n 60\n=1+1,n 70\n")
    (folder / "names.txt").write_text("n 100\nn 101\nn 102\n")
    options = "--queries", folder / "queries.csv", "--candidates", folder / "names.txt", "-k", 2
    run("predict", folder / "pairs", *options, "--out", folder / "out.csv")
    lines = (folder / "out.csv").read_text().splitlines()
    assert [line[:9] for line in lines[1:]][::4] == ["n 50,n 10", "'=1+1,n 7"] and len(lines) == 6
    assert (
        "--overwrite"
        in run("predict", folder / "pairs", *options, "--out", folder / "out.csv", status=2).stderr
    )


def test_audit_and_fix(tmp_path):
    files = {"train.csv": "a,b\nb,c\nc,d\n", "valid.csv": "a,c\n", "test.csv": "c,b\nb,d\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    found = run(
        "audit",
        tmp_path,
        "--json",
        "--fix",
        tmp_path / "fixed",
        "--report",
        tmp_path / "a.html",
        status=1,
    )
    assert not found["ok"] and found["findings"][0]["examples"] == ["(c, b)"]
    assert "clean" in run("audit", tmp_path / "fixed").stdout
    assert len(st.read_graph(tmp_path / "fixed").links()) == 5
    assert all((tmp_path / name).read_text() == text for name, text in files.items())
    run("audit", tmp_path, "--directed")
    run("audit", tmp_path, "--fix", tmp_path / "fixed", status=2)


def test_compare_and_search(folder):
    options = "--seeds", 2, "--threshold", 0, "--threshold", "inf", "--max-steps", 5
    result = run("compare", folder / "pairs.csv", *options, "--json", "--report", folder / "c.html")
    assert [policy["name"] for policy in result["policies"]] == ["nothing", "all"]
    assert (folder / "c.html").read_text().count("<img") == 2
    result = run(
        "search",
        folder / "triples.tsv",
        "--out",
        folder / "tuned",
        "--trials",
        1,
        "--max-steps",
        6,
        "--json",
    )
    assert result["best"]["layer"] == st.load(folder / "tuned").settings["layer"]


def test_demo():
    result = run("demo", "--json")
    usual, ours = result["leakage"]["policies"]
    assert usual["leaked"]["mean"] > ours["clean"]["mean"] > usual["clean"]["mean"]
    assert result["family"]["predictions"][0]["paths"] and result["shop"]["predictions"]


@pytest.mark.parametrize(
    "args, message",
    [
        ("fit nothing.csv --out new", "no such file"),
        ("fit pairs.csv --out pairs", "--overwrite or --resume"),
        ("fit pairs.csv --out new --time-limit soon", "--time-limit"),
        ("fit pairs.csv --out new --val 0.95", "--val and --test"),
        ("fit pairs.csv --out new --source-column who", "--source-column is 'who'"),
        ("fit pairs.csv --out new --set lr=fast", "lr"),
        ("fit pairs.csv --out new --set lr=[1]", "lr"),
        ("fit pairs.csv --out new --model nbfnet", "sage"),
        ("fit triples.tsv --out new --model sage", "nbfnet"),
        ("evaluate nothing", "not a saved run"),
        ("evaluate pairs --split train", "--split"),
        ("evaluate pairs --graph pairs.csv", "only on the graph"),
        ("predict pairs", "--source"),
        ("predict pairs --source n50", "Did you mean 'n 50'"),
        ("predict pairs --source =1+1 -k 0", "-k"),
        ("predict pairs --source =1+1 --explain", "--explain"),
        ("predict triples --source x", "relation"),
        ("audit pairs.csv", "not split"),
    ],
)
def test_a_mistake_is_one_message(folder, monkeypatch, args, message):
    monkeypatch.chdir(folder)
    result = run(*args.split(), status=2)
    assert message in result.stderr and result.stderr.count("\n") == 1 and not result.stdout
    assert not (folder / "new").exists()


def test_durations():
    assert [seconds(text) for text in ("90", "2.5s", "5m", "1h30m", "10 min")] == [
        90,
        2.5,
        300,
        5400,
        600,
    ]


def test_genes_and_diseases(real, tmp_path):
    table = real / "DisGeNET" / "curated_gene_disease_associations.txt.gz"
    columns = "--source-column", "geneSymbol", "--target-column", "diseaseName", "--bipartite"
    run("fit", table, *columns, "--out", tmp_path, "--max-steps", 20)
    found = [row["target"] for row in run("predict", tmp_path, "--source", "MC4R", "--json")]
    graph = st.load(tmp_path).graph
    links = graph.columns(graph.links())
    known = {disease for gene, disease in zip(*links.values(), strict=True) if gene == "MC4R"}
    assert len(found) == 10 and known and set(found) <= set(links["target"]) - known
