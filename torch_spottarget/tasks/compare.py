"""The SpotTarget paper's experiment, on any graph of pairs."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import torch

from torch_spottarget.datasets.reader import read_graph
from torch_spottarget.graph.checks import check_count
from torch_spottarget.leakage.tabular import Rows, Tabular
from torch_spottarget.metrics.pairs import pair_metrics
from torch_spottarget.tasks.link_predictor import LinkPredictor
from torch_spottarget.tasks.progress import Reporter
from torch_spottarget.tasks.training import Shuffled

THRESHOLDS = (0, 2, 5, 10, 20, math.inf)
COLUMNS = {
    "val": "validation",
    "clean": "test",
    "low_degree": "test, min degree < 2",
    "with_val": "test, validation edges in",
    "leaked": "test, test edges leaked",
}


class Comparison(Tabular, dict[str, Any]):
    """``policies`` (AUCs as ``mean``, ``std``, ``runs``), ``degree_change``, ``recommended``."""

    def tables(self) -> dict[str, Rows]:
        policies = [
            [policy["name"], *(_spread(policy.get(column)) for column in COLUMNS)]
            for policy in self["policies"]
        ]
        changes = [[row["degree"], row["nodes"], row["change"]] for row in self["degree_change"]]
        title = f"AUC in %, {self['model']}, {self['seeds']} seed(s)"
        return {
            title: (["training excludes", *COLUMNS.values()], policies),
            "Share of its edges that a target's end loses when a batch drops all targets": (
                ["degree", "nodes seen", "share lost"],
                changes,
            ),
        }

    def conclusion(self) -> str:
        return f"Recommended from validation: degree_threshold = {self['recommended']}"


def compare(
    graph: Any,
    model: str = "sage",
    thresholds: Sequence[float] = THRESHOLDS,
    seeds: int = 3,
    *,
    seed: int = 0,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Trains once for each threshold and seed, and scores on clean and on leaking test graphs.

    Args:
        graph: What :func:`read_graph` returns, or anything that it reads.
        model: ``"sage"``, ``"gcn"``, ``"gatv2"`` or ``"hybrid"``. ``"seal"`` has no threshold: it
            sees its own edge at 0, and not otherwise.
        thresholds: 0 excludes nothing, and ``math.inf`` every target.
        seeds: How many splits, from ``seed`` on. Every threshold gets the same ones.
        **settings: For :class:`LinkPredictor`. ``time_limit`` and ``max_steps`` are for one run.

    Example:
        >>> print(compare(read_graph("purchases.csv", bipartite=True), seeds=5))
    """
    check_count("seeds", seeds)
    if not len(thresholds):
        raise ValueError("'thresholds' is empty")
    source, reporter, policies = read_graph(graph), Reporter(progress), list[dict[str, Any]]()
    if source.splits["train"].time is not None:
        raise ValueError(
            "in a graph with times every target is hidden from its time on, so all thresholds give "
            "the same model: read the graph without its time column to compare them"
        )
    for threshold in sorted(set(thresholds)):
        name = (
            "nothing"
            if threshold == 0
            else "all"
            if threshold == math.inf
            else f"degree < {threshold:g}"
        )
        runs = []
        for offset in range(seeds):
            estimator = LinkPredictor(
                model,
                degree_threshold=threshold,
                hide_target=threshold > 0,
                seed=seed + offset,
                **settings,
            )
            runs.append(_measure(estimator.fit(source, progress=False)))
            reporter.say(
                f"excluding {name}, seed {seed + offset}: validation AUC {runs[-1]['val']:.4f}"
            )
        columns = {c: [run[c] for run in runs if c in run] for c in COLUMNS}
        summary = {c: _summary(values) for c, values in columns.items() if values}
        policies.append(
            {"name": name, "threshold": "inf" if threshold == math.inf else threshold, **summary}
        )
    best = max(policies, key=lambda policy: policy["val"]["mean"])
    changes = _degree_change(estimator)
    return Comparison(
        model=model,
        seeds=seeds,
        policies=policies,
        recommended=best["threshold"],
        degree_change=changes,
    )


def _measure(estimator: LinkPredictor) -> dict[str, float]:
    graph = estimator.graph
    if "test" not in graph.splits:
        raise ValueError("the data came without a test split")
    train = graph.splits["train"]
    positive, negative = estimator.scores_on(train, "test")
    low = graph.degree(train)[graph.splits["test"].edge_index].amin(0) < 2
    scores = {
        "val": estimator.scores_on(train, "val"),
        "clean": (positive, negative),
        "low_degree": (positive[low], negative),
        "with_val": estimator.scores_on(graph.links("train", "val"), "test"),
        "leaked": estimator.scores_on(graph.links(), "test"),
    }
    return {name: pair_metrics(*pair)["auc"] for name, pair in scores.items() if len(pair[0])}


def _degree_change(estimator: LinkPredictor, batches: int = 50) -> list[dict[str, Any]]:
    """The mean relative loss of degree at the ends of a batch's targets, by doubling degree."""
    graph, size = estimator.graph, estimator.settings["batch_size"]
    train = graph.splits["train"]
    degree, order, seen = graph.degree(train), Shuffled(len(train), 0), []
    for batch in range(batches):
        node, lost = train[order.take(batch * size, size).unique()].edge_index.unique(
            return_counts=True
        )
        seen.append(torch.stack([degree[node].log2().floor(), lost / degree[node]]))
    level, change = torch.cat(seen, 1)
    return [
        {
            "degree": "1" if i == 0 else f"{2**i}-{2 ** (i + 1) - 1}",
            "nodes": int((level == i).sum()),
            "change": float(change[level == i].mean()),
        }
        for i in level.long().unique().tolist()
    ]


def _summary(values: list[float]) -> dict[str, Any]:
    spread = statistics.stdev(values) if len(values) > 1 else 0.0
    return {"mean": statistics.fmean(values), "std": spread, "runs": values}


def _spread(cell: dict[str, Any] | None) -> str:
    return "" if cell is None else f"{100 * cell['mean']:.2f} ± {100 * cell['std']:.2f}"
