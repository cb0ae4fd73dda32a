"""Link prediction from pairs."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.graph.adjacency import Adjacency
from torch_spottarget.graph.links import Links, matches
from torch_spottarget.graph.rng import generator
from torch_spottarget.graph.stores import EDGE
from torch_spottarget.graph.threads import spans
from torch_spottarget.leakage.negatives import Negatives
from torch_spottarget.metrics.pairs import degree_buckets, pair_metrics
from torch_spottarget.metrics.ranks import rank_among, rank_metrics
from torch_spottarget.ops.heuristics import neighbor_scores
from torch_spottarget.tasks.estimator import Estimator
from torch_spottarget.tasks.link_model import PARTS, LinkModel
from torch_spottarget.tasks.link_scoring import Scorer
from torch_spottarget.tasks.link_settings import PRESETS, LinkSettings
from torch_spottarget.tasks.link_training import LinkTask
from torch_spottarget.tasks.results import Evaluation
from torch_spottarget.tasks.training import Training

_NEGATIVES = {"uniform": "uniform", "degree": "degree-matched", "hard": "hard"}


class LinkPredictor(Estimator):
    """Predicts links between named nodes, and never shows a model the link that it predicts.

    Its settings are the fields of :class:`LinkSettings`, :class:`Splitting` and :class:`Training`.

    Example:
        >>> model = LinkPredictor().fit(read_graph("purchases.csv", bipartite=True))
        >>> model.evaluate("test")["metrics"]["auc"]
        >>> model.predict("customer 7", k=5)
    """

    groups = (LinkSettings, *Estimator.groups)
    presets = PRESETS
    metric = "AUC"

    def __init__(self, model: str | None = None, **settings: Any) -> None:
        super().__init__(model=model, **settings)

    def scorer(self, seen: Links) -> Scorer:
        """A function from ``[2, n]`` ids to logits, with ``seen`` as the message graph."""
        return Scorer(self.model, seen)

    def scores_on(self, seen: Links, split: str) -> tuple[Tensor, Tensor]:
        """The logits of a split's positives and negatives, with ``seen`` as the message graph."""
        scorer = self.scorer(seen)
        return scorer(self.graph.splits[split].edge_index), scorer(
            self.graph.negatives[split].edge_index
        )

    def _check_kind(self, graph: NamedGraph) -> None:
        if graph.relations is not None:
            raise ValueError("'graph' holds triples: use KGCompleter, or read only its two ends")

    def _defaults(self, graph: NamedGraph, given: dict[str, Any]) -> dict[str, Any]:
        count, is_seal = len(graph.splits["train"]), given.get("model") == "seal"
        out: dict[str, Any] = {"channels": 32, "num_layers": 3, "lr": 2e-3} if is_seal else {}
        size = given.get("batch_size", 64 if is_seal else min(max(count // 32, 16), 512))
        steps = None if "time_limit" in given else min(max(20 * count // size, 300), 3000)
        return out | {"batch_size": size, "max_steps": steps, "validations": 20, "patience": 12}

    def _complete(self, graph: NamedGraph, settings: dict[str, Any]) -> NamedGraph:
        first = replace(graph, rivals={name: r[:1, :, :1] for name, r in graph.rivals.items()})
        supplied = {name: first.rival_links(name) for name in graph.rivals} | graph.negatives
        graph = replace(graph, negatives=supplied)
        missing = [name for name in graph.splits if name != "train" and name not in graph.negatives]
        drawn = _draw(graph, missing, settings["negatives"], settings["seed"]) if missing else {}
        notes = [f"the {name} negatives are the supplied ones" for name in graph.negatives]
        return replace(graph, negatives=graph.negatives | drawn, notes=graph.notes + notes)

    def _new_model(self, fresh: bool) -> LinkModel:
        return LinkModel(self.graph, self.group(LinkSettings), fresh)

    def task(self) -> LinkTask:
        return LinkTask(self.model, self.graph, self.group(Training), self.team)

    def _evaluate(self, split: str, seen: Links) -> Evaluation:
        graph, scorer = self.graph, Scorer(self.model, seen, self.team)
        adjacency = Adjacency.both_ways(seen.edge_index, graph.num_nodes).simple()
        degree = torch.from_numpy(adjacency.degree)

        def scores(links: Links) -> dict[str, Tensor]:
            pairs = links.edge_index
            return {
                "model": scorer(pairs),
                "degree": degree[pairs].prod(0),
                "resource_allocation": neighbor_scores(adjacency, pairs)[:, 2],
            }

        def compare(against: dict[str, Tensor], chosen: Any = slice(None)) -> dict[str, Any]:
            results = {
                name: pair_metrics(positive[name][chosen], against[name]) for name in positive
            }
            for name, rank in ranks.items() if against is negative else ():
                kept = {key: results[name][key] for key in ("auc", "ap")}
                results[name] = kept | rank_metrics(torch.cat(rank)[chosen])
            return {"metrics": results.pop("model"), "baselines": results}

        positive, negative = scores(graph.splits[split]), scores(graph.negatives[split])
        ranks: dict[str, list[Tensor]] = {}
        for part in spans(len(graph.splits[split]) * (split in graph.rivals), 256):
            for name, false in scores(graph.rival_links(split, part)).items():
                true = positive[name][part]
                ranks.setdefault(name, []).append(rank_among(true, false.view(len(true), -1)))
        out = Evaluation(compare(negative), by_degree={})
        for name, mask in degree_buckets(degree[graph.splits[split].edge_index]).items():
            row = compare(negative, mask)
            out["by_degree"][name] = {"count": int(mask.sum()), **row.pop("metrics"), **row}
        matched = _draw(graph, [split], "degree", self.settings["seed"], adjacency)[split]
        out["degree_matched"] = compare(scores(matched))

        supplied = f"the {split} negatives are the supplied ones" in graph.notes
        kind = (
            "supplied" if supplied else f"{_NEGATIVES[self.settings['negatives']]} true non-edges"
        )
        blend = [
            f"{w:.2f} {name}" for name, w in zip(PARTS, self.model.blend.tolist(), strict=True) if w
        ]
        among = f"{graph.rivals[split].size(2):,} of its own" if ranks else "all negatives"
        out["protocol"] = {
            "negatives": f"{len(graph.negatives[split]):,} {kind}",
            "each_link_ranked_among": among,
            "held_out_by": "time" if seen.time is not None else "link",
            "model": f"{self.settings['model']}: {' + '.join(blend)}",
            "degree_threshold": str(self.settings["degree_threshold"]),
        }
        return out

    def _relation_id(self, relation: Any) -> None:
        if relation is not None:
            raise ValueError(f"'relation' is {relation!r}, but this graph has no relations")

    def _everything(self) -> Scorer:
        if "scorer" not in self._cache:
            self._cache["scorer"] = self.scorer(self.graph.links())
        return self._cache["scorer"]

    def _rank(
        self, node: int, relation: None, side: int, others: Tensor | None, k: int
    ) -> tuple[Tensor, Tensor]:
        scorer, span = self._everything(), self.graph.sides[1 - side]
        others = torch.arange(span.start, span.stop) if others is None else others
        known = scorer.links.edge_index
        taken = torch.zeros(self.graph.num_nodes, dtype=torch.bool)
        for end in (0, 1) if self.graph.undirected else (side,):
            taken[known[1 - end, known[end] == node]] = True
        others = others[~taken[others] & (others != node)]
        pairs = torch.stack([torch.full_like(others, node), others])
        return others, scorer(pairs.flip(0) if side else pairs)

    def _score(self, links: Links) -> Tensor:
        every, both = self._everything().links, self.graph.reverses().both
        known = matches(links, both(EDGE, every)[EDGE]) & (every.time is None)
        out = torch.empty(len(links))
        out[~known] = self._everything()(links[~known].edge_index)
        if bool(known.any()):
            rest = every[~matches(every, both(EDGE, links[known])[EDGE])]
            out[known] = self.scorer(rest)(links[known].edge_index)
        return out


def _draw(
    graph: NamedGraph, splits: list[str], kind: str, seed: int, seen: Adjacency | None = None
) -> dict[str, Links]:
    """Negatives for ``splits``, which share none with each other or with the graph's own."""
    if seen is None and kind != "uniform":
        seen = Adjacency.both_ways(graph.splits["train"].edge_index, graph.num_nodes).simple()
    others = [links for name, links in graph.negatives.items() if name not in splits]
    sampler = Negatives(Links.cat([graph.links(), *others]), *graph.sides, graph.undirected)
    sizes = [len(graph.splits[name]) for name in splits]
    drawn = sampler.draw(graph.links(*splits), generator(seed, 5), kind, seen).edge_index
    if drawn.size(1) < len(splits):
        raise ValueError("too few negatives exist: nearly every pair of nodes is an edge")
    first = sizes[0] if len(splits) == 1 else max(1, drawn.size(1) * sizes[0] // sum(sizes))
    return dict(zip(splits, (Links(drawn[:, :first]), Links(drawn[:, first:])), strict=False))
