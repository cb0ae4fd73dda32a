"""The second stage of the search: each relation's node and edge ratio, for a frozen predictor.

A query's result depends only on its own relation's ratios. So one pass over the validation
queries tries a size for all relations at once, and each relation then picks its own.
"""

import time
from functools import cached_property
from typing import Any

import optuna
import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_spottarget.graph.rng import generator
from torch_spottarget.graph.triples import triple_set, with_inverses
from torch_spottarget.ops.one_shot import Budget
from torch_spottarget.tasks.kg_completer import KGCompleter
from torch_spottarget.tasks.kg_training import as_triples, map_batches

# Shares of the trained subgraph's nodes, and of its mean triples. The first is the trained size.
_SIZES = ((1, 1), (0.5, 1), (0.25, 1), (0.7, 1), (0.125, 1), (0.35, 1), (1, 0.5), (0.5, 0.25))
_FEWEST_QUERIES = 20  # With fewer to go by, a relation keeps the trained size.
_MOST_QUERIES = 8192
_MOST_LOSS = 0.005  # Of a relation's MRR, counting only the queries that get worse.


def tune_ratios(
    model: KGCompleter, storage: Any, seconds: float | None
) -> tuple[KGCompleter, dict[str, Any]]:
    """The model with the smallest subgraphs found that keep its MRR, and their figures."""
    study = optuna.create_study(
        storage=storage, study_name="ratios", load_if_exists=True, direction="maximize"
    )
    if "result" in study.user_attrs:
        found, figures = study.user_attrs["result"]
        return model.with_budget(**found), figures
    sizes, started = _Sizes(model), time.perf_counter()

    def measure(trial: optuna.Trial) -> float:
        table = sizes.measure(sizes.budget([trial.suggest_int("size", 0, len(_SIZES) - 1)]))
        trial.set_user_attr("table", table.tolist())
        return _figures(table)["mrr"]

    tables: list[Tensor] = []
    for size in range(len(_SIZES)):
        done = [t for t in study.trials if t.params == {"size": size} and t.value is not None]
        if not done:
            spent = time.perf_counter() - started
            if seconds and size > 1 and spent * (size + 2) / size > seconds:
                break
            study.enqueue_trial({"size": size})
            study.optimize(measure, 1)
        tables.append(
            torch.tensor((done or study.trials)[-1].user_attrs["table"], dtype=torch.float64)
        )
        sizes.mean_triples = tables[0][3] / tables[0][0].clamp(min=1)

    budget: dict[str, Any] = {}
    before = after = _figures(tables[0])
    for choice in _choices(torch.stack(tables))[:3]:
        # The guided sampler looks further for the largest ratio, so a mixture needs checking.
        figures = _figures(sizes.measure(sizes.budget(choice)))
        if figures["mrr"] >= before["mrr"]:
            budget, after = sizes.budget(choice), figures
            break
    study.set_user_attr("result", [budget, {"trained": before, "tuned": after}])
    return model.with_budget(**budget), {"trained": before, "tuned": after}


class _Sizes:
    def __init__(self, model: KGCompleter) -> None:
        self.model, self.facts = model, model.facts(model.graph.splits["train"])
        count = self.facts.num_relations
        queries = with_inverses(as_triples(model.graph.splits["val"]), count)
        self.queries = queries[
            :, torch.randperm(queries.size(1), generator=generator(0))[:_MOST_QUERIES]
        ]
        self.known = triple_set(with_inverses(as_triples(model.graph.links("train", "val")), count))
        self.nodes, self.triples = model.group(Budget).limits(self.facts)
        self.mean_triples = self.triples.double()

    def budget(self, choice: list[int]) -> dict[str, Any]:
        """The ratios for one entry of ``_SIZES``, or for one a relation."""
        nodes, triples = torch.tensor(_SIZES, dtype=torch.float64)[choice].t()
        most = torch.where(triples < 1, (triples * self.mean_triples).clamp(min=1), self.triples)
        return {
            "node_ratio": (nodes * self.nodes / self.facts.num_nodes).tolist(),
            "edge_ratio": (most / self.facts.num_triples).tolist(),
        }

    def measure(self, budget: dict[str, Any]) -> Tensor:
        """``[5, 2R]``: for each relation, the sums of queries, reciprocal ranks, nodes, triples,
        and of how far reciprocal ranks fall below those at the trained size."""
        found = self._trained if budget == self.budget([0]) else self._by_query(budget)
        found = torch.cat([found, (self._trained[1:2] - found[1:2]).clamp(min=0)])
        return found.new_zeros(5, len(self.nodes)).index_add_(1, self.queries[1], found)

    @cached_property
    def _trained(self) -> Tensor:
        return self._by_query(self.budget([0]))

    def _by_query(self, budget: dict[str, Any]) -> Tensor:
        def rows(batch: Data, _: slice) -> Tensor:
            nodes = batch.ptr.diff()
            edges = torch.bincount(batch.batch[batch.edge_index[0]])
            rank = self.model.model.rank(batch)
            return torch.stack([torch.ones_like(rank), 1 / rank, nodes, (edges - nodes) / 2]).cpu()

        extractor = self.model.with_budget(**budget).extractor(self.facts)
        return torch.cat(map_batches(rows, extractor, self.queries, self.known), 1)


def _choices(tables: Tensor) -> list[list[int]]:
    """Sizes for each relation that keep the MRR, as a subgraph's price falls; smallest first."""
    count, gain, cost = tables[0, 0], tables[:, 1], tables[:, 2] + tables[:, 3] / 2
    # Test answers are not filtered here, so cutting them out looks like a gain and can hide a
    # loss. Losses are therefore bounded on their own.
    cost = cost.masked_fill(tables[:, 4] > _MOST_LOSS * count, torch.inf)
    out: list[list[int]] = []
    for price in torch.logspace(-0.5, -3, 20, dtype=torch.float64) * gain[0].sum() / cost[0].sum():
        choice = (gain - price * cost).argmax(0) * (count >= _FEWEST_QUERIES)
        if gain.gather(0, choice[None]).sum() >= gain[0].sum() and choice.tolist() not in out:
            out.append(choice.tolist())
    return out


def _figures(table: Tensor) -> dict[str, float]:
    _, mrr, nodes, triples, _ = (table.sum(1) / table[0].sum()).tolist()
    return {"mrr": mrr, "nodes": round(nodes), "triples": round(triples)}
