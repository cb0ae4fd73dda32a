"""The commands. Each reads its options, calls the library and prints the result."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import torch_spottarget as st
from torch_spottarget.cli.options import (
    Data,
    Device,
    Graph,
    Json,
    Options,
    Out,
    Overwrite,
    Report,
    Resume,
    Run,
    option,
    settings,
    with_groups,
)
from torch_spottarget.cli.output import say, show, speaks, with_messages

app = typer.Typer(
    help="Leak-free link prediction and knowledge-graph completion.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_MODELS = (
    "Pairs: hybrid (default), sage, gcn, gatv2, seal. Triples: redgnn (default), nbfnet, drum."
)


def command(function: Callable[..., None]) -> Callable[..., None]:
    return app.command()(with_groups(with_messages(function)))


@command
def demo(as_json: Json = False) -> None:
    """Train on two small generated graphs, predict by name, and see what leakage does."""
    from torch_spottarget.tasks.demo import run_demo

    show(run_demo(say), as_json)


@command
def fit(
    data: Data,
    reading: Options,
    training: Options,
    out: Out,
    model: Annotated[str | None, option(_MODELS)] = None,
    preset: Annotated[
        str | None, option("A paper's settings, such as wn18rr or paper-sage.")
    ] = None,
    degree_threshold: Annotated[
        float | None, option("Hide targets with an end of lower degree. Default: 10; inf: all.")
    ] = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train the link predictor on pairs, or the reasoner on triples, and save the run."""
    given = settings(training) | {"preset": preset, "degree_threshold": degree_threshold}
    graph = st.read_graph(data, **reading)
    kind, key = (
        (st.LinkPredictor, "model") if graph.relations is None else (st.KGCompleter, "layer")
    )
    estimator = kind(**{name: v for name, v in ({key: model} | given).items() if v is not None})
    estimator.fit(graph, out=out, resume=resume, overwrite=overwrite)
    summary = estimator.summary()
    summary["run"] = str(out)
    show(summary, as_json)


@command
def evaluate(
    run: Run,
    reading: Options,
    split: Annotated[str, option("test (the default) or val.")] = "test",
    graph: Graph = None,
    report: Report = None,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Score a saved run on held-out links, beside simple baselines."""
    _check_folder(report)
    estimator = _load(run, graph, reading, device)
    result = estimator.evaluate(split)
    show(result, as_json)
    _write_report(report, result, estimator.summary(), st.audit(estimator.graph))


@command
def predict(
    run: Run,
    reading: Options,
    source: Annotated[str | None, option("Find links from this node.")] = None,
    target: Annotated[str | None, option("Find links into it. With --source: rate one.")] = None,
    queries: Annotated[Path | None, option("A table of sources, targets or both.")] = None,
    relation: Annotated[str | None, option("The relation to ask about.")] = None,
    k: Annotated[int, option("Answers for each query. Default: 10.", "-k")] = 10,
    candidates: Annotated[Path | None, option("A file of the names to choose from.")] = None,
    explain: Annotated[bool, option("Show the paths behind each answer.", "--explain")] = False,
    graph: Graph = None,
    out: Annotated[Path | None, option("Write a .csv, .tsv or .parquet file.")] = None,
    overwrite: Annotated[bool, option("Replace the file in --out.", "--overwrite")] = False,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """List the likeliest new links, by name."""
    if (queries is None) == (source is None and target is None):
        raise ValueError("give --source, --target or both; or else --queries")
    _check_folder(out)
    if out is not None and out.exists() and not overwrite:
        raise FileExistsError(f"{out} exists: choose another file, or ask to 'overwrite' it")
    estimator = _load(run, graph, reading, device)
    # Only now: once pip's Arrow has loaded the system's C++ library, conda's torch cannot start.
    from torch_spottarget.datasets.queries import read_queries
    from torch_spottarget.datasets.writer import write_table

    asked: list[dict[str, Any]] = [{"source": source, "target": target}]
    if queries is not None:
        has_column = relation is None and len(estimator.graph.relations or ()) > 1
        roles = ("source", "relation", "target") if has_column else ("source", "target")
        asked = read_queries(queries, roles)
    names = None
    if candidates is not None:
        names = [name for row in read_queries(candidates, ("target",)) for name in row.values()]
    rows = [{"relation": relation, **query} for query in asked]
    result = estimator.answer(rows, k, candidates=names, explain=explain)
    if out is not None and speaks():
        write_table(result.columns(), out)
        say(f"wrote {len(result):,} rows to {out}")
    if out is None or as_json:
        show(result, as_json)


@command
def audit(
    data: Data,
    reading: Options,
    fix: Annotated[Path | None, option("Write repaired splits to this new folder.")] = None,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Check a folder of splits for leakage. Exits with 1 if it finds any."""
    from torch_spottarget.tasks import auditing

    _check_folder(report)
    graph = st.read_graph(data, **reading)
    result = auditing.audit(graph)
    notes = graph.notes if fix is None or not speaks() else auditing.fix(graph, fix).notes
    for note in notes if fix is None else [*notes, f"wrote the repaired splits to {fix}"]:
        say(note)
    show(result, as_json)
    _write_report(report, result)
    raise typer.Exit(0 if result.ok else 1)


@command
def compare(
    data: Data,
    reading: Options,
    training: Options,
    model: Annotated[str, option("sage (the default), gcn, gatv2, seal or hybrid.")] = "sage",
    threshold: Annotated[
        list[float] | None, option("May be repeated. Default: 0, 2, 5, 10, 20 and inf.")
    ] = None,
    seeds: Annotated[int, option("Runs for each threshold. Default: 3.")] = 3,
    report: Report = None,
    as_json: Json = False,
) -> None:
    """Run SpotTarget's experiment on your pairs. A budget is for each single run."""
    _check_folder(report)
    given = {"model": model, "seeds": seeds, **settings(training)}
    if threshold:
        given["thresholds"] = threshold
    result = st.compare(st.read_graph(data, **reading), **given)
    show(result, as_json)
    _write_report(report, result)


@command
def search(
    data: Data,
    reading: Options,
    training: Options,
    out: Out,
    trials: Annotated[int | None, option("The most predictors to try.")] = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Tune the reasoner, then its subgraph sizes, on validation triples, and save the run."""
    given = settings(training) | {"trials": trials, "resume": resume, "overwrite": overwrite}
    show(st.search(st.read_graph(data, **reading), out, **given), as_json)


def _load(run: Path, graph: str | None, reading: Options, device: str) -> Any:
    if graph is None and reading:
        raise ValueError(
            f"'{next(iter(reading))}' describes the data of --graph, which is not given"
        )
    estimator = st.load(run, device)
    return estimator if graph is None else estimator.on(st.read_graph(graph, **reading))


def _check_folder(path: Path | None) -> None:
    """Before the work, and not after it."""
    if path is not None and (path.is_dir() or not path.parent.is_dir()):
        raise ValueError(f"{path} cannot be written: name a file in a folder that exists")


def _write_report(path: Path | None, *results: Any) -> None:
    if path is not None and speaks():
        st.write_report(path, *results)
        say(f"wrote {path}")
