"""A figure for each kind of result."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from torch_spottarget.leakage.report import LeakageReport
from torch_spottarget.leakage.tabular import Tabular, as_text
from torch_spottarget.tasks.compare import COLUMNS, Comparison
from torch_spottarget.tasks.results import Evaluation, Summary

_MOST_BARS = 20


def figures(result: Tabular) -> Iterator[Figure]:
    if isinstance(result, Evaluation):
        yield from _evaluation(result)
    elif isinstance(result, Comparison):
        yield from _comparison(result)
    elif isinstance(result, Summary):
        figure, axes = _axes("Learning curve", "seconds", f"validation {result['metric']}")
        axes.plot(
            *zip(*((row["seconds"], row["val"]) for row in result["history"]), strict=True), "o-"
        )
        yield figure
    elif isinstance(result, LeakageReport) and not result.ok:
        leaks = [finding for finding in result.findings if finding.is_leak]
        labels = [f"{finding.split}: {finding.kind.replace('_', ' ')}" for finding in leaks]
        yield _bars("Leaks", "share", labels, {"": [f.count / f.total for f in leaks]})


def _evaluation(result: Evaluation) -> Iterator[Figure]:
    metric = "auc" if "auc" in result["metrics"] else "mrr"
    for key, title in (("by_degree", "the degrees of the ends"), ("by_relation", "relation")):
        groups = list(result.get(key, {}).items())
        if len(groups) > _MOST_BARS:
            groups = sorted(groups, key=lambda group: -group[1]["count"])[:_MOST_BARS]
            title += f" (the {_MOST_BARS} commonest)"
        if not groups:
            continue
        labels, rows = [name for name, _ in groups], [row for _, row in groups]
        series = {"model": [row[metric] for row in rows]}
        for name in result["baselines"]:
            series[name.replace("_", " ")] = [row["baselines"][name][metric] for row in rows]
        yield _bars(f"{metric.upper()} by {title}", metric.upper(), labels, series)
        if key == "by_relation":
            inside = {"": [row["coverage"] for row in rows]}
            yield _bars(f"Coverage by {title}", "share of answers in the subgraph", labels, inside)


def _comparison(result: Comparison) -> Iterator[Figure]:
    figure, axes = _axes("Policies", "training excludes", "AUC")
    for column, label in COLUMNS.items():
        shown = [policy for policy in result["policies"] if column in policy]
        mean, spread = ([policy[column][key] for policy in shown] for key in ("mean", "std"))
        if shown:
            axes.errorbar(
                [p["name"] for p in shown], mean, spread, fmt="o-", capsize=3, label=label
            )
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    yield figure
    title = "What a target's end loses when a batch drops all targets"
    figure, axes = _axes(title, "degree", "relative degree change")
    axes.bar(
        *zip(*((row["degree"], row["change"]) for row in result["degree_change"]), strict=True)
    )
    yield figure


def _bars(title: str, unit: str, labels: list[str], series: dict[str, list[float]]) -> Figure:
    figure, axes = _axes(title, unit, "", height=max(3.6, 1.5 + 0.11 * len(labels) * len(series)))
    place, thickness = np.arange(len(labels)), 0.8 / len(series)
    for i, (name, values) in enumerate(series.items()):
        axes.barh(place + (i - (len(series) - 1) / 2) * thickness, values, thickness, label=name)
    short = [text if len(text) <= 36 else "…" + text[-35:] for text in map(as_text, labels)]
    axes.set_yticks(place, short, parse_math=False, fontsize="small")
    axes.set_xlim(0, 1)
    axes.invert_yaxis()
    if len(series) > 1:
        figure.legend(loc="outside lower center", ncols=len(series), frameon=False)
    return figure


def _axes(title: str, x: str, y: str, height: float = 3.6) -> tuple[Figure, Any]:
    figure = Figure(figsize=(6.4, height), layout="constrained")
    axes = figure.subplots()
    figure.suptitle(title)
    axes.set(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes
