"""How many answers a subgraph of each size holds, which bounds what a reasoner can find there."""

from collections.abc import Sequence
from typing import Any

import torch

from torch_spottarget.datasets.reader import read_graph
from torch_spottarget.graph.checks import check_choice
from torch_spottarget.graph.triples import TripleIndex, with_inverses
from torch_spottarget.leakage.tabular import Rows, Tabular
from torch_spottarget.ops.one_shot import Budget, Extractor
from torch_spottarget.tasks.kg_training import as_triples
from torch_spottarget.tasks.splitting import Splitting, split_graph


class Coverage(Tabular, dict[str, Any]):
    """``ratios``, and a share for each of them under ``all`` and in ``by_relation``."""

    def tables(self) -> dict[str, Rows]:
        rows = [
            [name, *shares] for name, shares in [("all", self["all"]), *self["by_relation"].items()]
        ]
        header = ["relation", *(f"{100 * ratio:g}% of nodes" for ratio in self["ratios"])]
        return {"Answers inside the subgraph": (header, rows)}


def coverage(
    graph: Any,
    ratios: Sequence[float] = (0.01, 0.05, 0.1, 0.2),
    heuristic: str = "ppr",
    *,
    split: str = "val",
    restart: float = 0.15,
) -> Coverage:
    """Samples around a split's queries, in both directions. It needs no trained model.

    Args:
        graph: Triples: what :func:`read_graph` returns, or anything that it reads.
        ratios: The shares of the nodes to keep.
        heuristic: As in :class:`OneShotSubgraph`.

    Example:
        >>> print(coverage("my_kg/", ratios=[0.01, 0.1]))
    """
    graph = split_graph(read_graph(graph), Splitting(), 0)
    if graph.relations is None:
        raise ValueError("'graph' holds pairs, and subgraphs are sampled for triples")
    check_choice("split", split, list(graph.splits)[1:])
    count = len(graph.relations)
    facts = TripleIndex(as_triples(graph.splits["train"]), graph.num_nodes, count)
    queries, found = with_inverses(as_triples(graph.splits[split]), count), []
    for ratio in ratios:
        budget = Budget(ratio, restart=restart, heuristic=heuristic)
        select = Extractor(facts, budget, features=False).select
        found.append(
            torch.cat([(select(q)[0] == q[2, :, None]).any(1) for q in queries.split(64, 1)])
        )
    inside, relation = torch.stack(found, 1).double(), queries[1] % count
    return Coverage(
        ratios=list(ratios),
        all=inside.mean(0).tolist(),
        by_relation={
            graph.relations[r]: inside[relation == r].mean(0).tolist()
            for r in relation.unique().tolist()
        },
    )
