"""Knowledge-graph completion by one-shot subgraph reasoning."""

import copy
import math
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.datasets.reader import read_graph
from torch_spottarget.datasets.vocabulary import Vocabulary
from torch_spottarget.graph.checks import check_choice
from torch_spottarget.graph.edge_set import EdgeSet
from torch_spottarget.graph.links import Links, count_copies, sort
from torch_spottarget.graph.triples import TripleIndex, triple_set, with_inverses
from torch_spottarget.metrics.pairs import degree_buckets
from torch_spottarget.metrics.ranks import check_scores, filtered_rank, rank_metrics
from torch_spottarget.nn.architecture import PUBLISHED, Architecture
from torch_spottarget.nn.one_shot_reasoner import OneShotReasoner, as_columns
from torch_spottarget.ops.one_shot import Budget, Extractor
from torch_spottarget.tasks.estimator import Estimator
from torch_spottarget.tasks.explanations import explain_answer
from torch_spottarget.tasks.kg_training import KGTask, Queries, as_triples, map_batches
from torch_spottarget.tasks.results import Evaluation, Predictions
from torch_spottarget.tasks.splitting import repair
from torch_spottarget.tasks.training import Training

_PUBLISHED_RATES = {"wn18rr": 1e-4, "nell": 1.1e-3, "yago": 1e-3}
PRESETS = {
    name: {
        **settings,
        "lr": _PUBLISHED_RATES[name],
        "node_ratio": 0.1,
        "heuristic": "ppr",
        "focus": False,
        "weight_decay": 0.0,
    }
    for name, settings in PUBLISHED.items()
}


class KGCompleter(Estimator):
    """Answers ``(head, relation, ?)`` and ``(?, relation, tail)`` by name, on one small subgraph.

    Its settings are the fields of :class:`Architecture`, :class:`Budget`, :class:`Queries`,
    :class:`Splitting` and :class:`Training`.

    Args:
        preset: ``"wn18rr"``, ``"nell"`` or ``"yago"``: the paper's settings for that graph.

    Example:
        >>> model = KGCompleter().fit(read_graph("my_kg/"), time_limit=300)
        >>> model.evaluate("test")["metrics"]["mrr"]
        >>> model.predict("aspirin", "treats", k=10)
    """

    groups = (Architecture, Budget, Queries, *Estimator.groups)
    presets = PRESETS
    metric = "MRR"

    def on(self, graph: Any) -> Self:
        """This model on a new or grown graph. Relations match by name; entities may all be new.

        Its subgraphs keep their size, as a model degrades on much larger ones than it knows.
        """
        new, own = read_graph(graph), self.graph
        self._check_kind(new)
        assert new.relations is not None and own.relations is not None
        names = Vocabulary(own.relations, "relation in this model's training")
        number = torch.tensor([names.id(name, "graph") for name in new.relations])
        splits = {
            name: replace(links, edge_type=number[links.edge_type])
            for name, links in new.splits.items()
        }
        new = replace(new, splits=splits, relations=own.relations)
        new, settings = repair(new), dict(self.settings)
        limits = self.group(Budget).limits(self.facts(own.splits["train"]))
        totals = new.num_nodes, len(new.splits["train"])
        for kind, limit, total in zip(("node", "edge"), limits, totals, strict=True):
            if settings[f"{kind}_ratio"] != 1:
                settings[f"{kind}_ratio"] = (limit.double() / total).clamp(max=1).tolist()
        out = type(self)(device=self.device)
        out.restore(settings, new, self.record, self.model.state_dict())
        return out

    def with_budget(self, **budget: Any) -> Self:
        """This model, with other values for some fields of :class:`Budget`."""
        out = copy.copy(self)
        out.settings, out._cache = self.settings | asdict(replace(self.group(Budget), **budget)), {}
        return out

    def explain(
        self, predictions: Predictions, paths: int = 3, side: str = "source"
    ) -> Predictions:
        """Adds to each row the ``paths`` from the node that was asked about that carried it.

        A path has ``triples`` by name, a ``text``, and a ``weight``: how far the score falls
        without its edges.

        Args:
            side: ``"source"`` or ``"target"``: which one was given to :meth:`predict`.
        """
        check_choice("side", side, ("source", "target"))
        graph, (extractor, _), out = self.graph, self._everything(), Predictions()
        relations, triples = graph.relations or [], extractor.facts.triples
        for row in predictions:
            head, answer = (graph.vocabularies[0].id(row[key], key) for key in ("source", "target"))
            relation = self._relation_id(row["relation"])
            if side == "target":
                head, answer, relation = answer, head, relation + len(relations)
            batch, found = extractor(torch.tensor([[head], [relation]])), []
            for weight, edges in explain_answer(self.model, batch, answer)[:paths]:
                text, steps = graph.nodes[head], []
                for edge in edges:
                    h, r, t = triples[:, int(batch.e_id[edge])].tolist()
                    steps.append([graph.nodes[h], relations[r], graph.nodes[t]])
                    forward = int(batch.edge_type[edge]) == r
                    text += (
                        f" -[{relations[r]}]-> {graph.nodes[t]}"
                        if forward
                        else f" <-[{relations[r]}]- {graph.nodes[h]}"
                    )
                found.append({"weight": weight, "text": text, "triples": steps})
            out.append({**row, "paths": found})
        return out

    def facts(self, links: Links) -> TripleIndex:
        return TripleIndex(as_triples(links), self.graph.num_nodes, len(self.graph.relations or ()))

    def extractor(self, facts: TripleIndex) -> Extractor:
        return Extractor(facts, self.group(Budget), self.settings["features"], self.device)

    def _check_kind(self, graph: NamedGraph) -> None:
        if graph.relations is None:
            raise ValueError(
                "'graph' holds pairs: use LinkPredictor, or name its 'relation_column'"
            )

    def _defaults(self, graph: NamedGraph, given: dict[str, Any]) -> dict[str, Any]:
        train, val = graph.splits["train"], graph.splits["val"]
        degree = graph.degree(train).double()
        sparse = float(degree[degree > 0].mean()) < 8
        # Without hubs, paths are long: the far end of a random edge has few other edges.
        slow = sparse and float(degree.square().sum() / degree.sum()) < 60
        pairs = Links(Links.cat([train, train.flip()]).edge_index)
        linked = [
            float((count_copies(Links(part.edge_index), pairs) > own).double().mean())
            for part, own in ((train, 1), (val, 0))
        ]
        size, timed = given.get("batch_size", 32), "time_limit" in given
        # Two passes over the queries, if there are not too many. With time to spare, up to eight:
        # beyond that a model learns its training triples by heart.
        queries = max(16 * len(train), 16_384) if timed else min(max(4 * len(train), 8192), 131_072)
        steps = given.get("max_steps", queries // size + 1)
        # Wider and larger wins only with enough training. A slow core takes 200 queries a second.
        by_time = 200 * given.get("time_limit", math.inf) * torch.get_num_threads()
        long = min(by_time, steps * size) >= 200_000
        lr = given.get("lr", 4e-3 if long else 5e-3)
        out: dict[str, Any] = {
            "num_layers": 6 if slow else 4,
            "channels": 64 if long else 32,
            "heuristic": "guided",
            "hide": "pair"
            if linked[0] > 0.05 and linked[0] * len(val) > 20 and linked[1] < linked[0] / 10
            else "triple",
            "max_steps": steps,
            "lr": lr,
            # Validation stays flat until the rate has fallen, so a plateau is no reason to stop.
            "patience": max(1, round(0.8 * given.get("validations", 10))),
            # A weight fades over about one pass, so small graphs are held more firmly.
            "weight_decay": min(max(size / (lr * 2 * len(train)), 0.05), 0.6),
        }
        if "node_ratio" not in given:
            nodes = 1024 if slow else (512 if sparse else 256) * (2 if long else 1)
            out |= {"node_ratio": 1.0, "max_nodes": nodes}
            out |= {"max_edges": 64 * given.get("max_nodes", nodes)}
        return out

    def _new_model(self, fresh: bool) -> OneShotReasoner:
        return OneShotReasoner(len(self.graph.relations or ()), **asdict(self.group(Architecture)))

    def task(self) -> KGTask:
        facts, val = self.facts(self.graph.splits["train"]), as_triples(self.graph.splits["val"])
        settings = self.group(Queries), self.group(Training)
        return KGTask(self.model, facts, val, self.extractor, *settings, self.team)

    def _evaluate(self, split: str, seen: Links) -> Evaluation:
        graph, names = self.graph, self.graph.relations or []
        queries = with_inverses(as_triples(graph.splits[split]), len(names))
        known = triple_set(with_inverses(as_triples(graph.links()), len(names)))
        extractor, rivals = self.extractor(self.facts(seen)), graph.rivals.get(split)

        def measure(batch: Data, part: slice) -> Tensor:
            if rivals is not None:
                batch.candidate_count = extractor.levels.only(batch, rivals.flatten(0, 1)[part])
            return self._ranks(batch)

        results = map_batches(measure, extractor, queries, known, self.team)
        *ranks, inside, size = torch.cat(results, 1)

        def summary(chosen: Any) -> dict[str, Any]:
            model, frequency, ppr = (rank_metrics(rank[chosen]) for rank in ranks)
            return model | {"baselines": {"relation_frequency": frequency, "ppr": ppr}}

        def groups(masks: dict[str, Tensor]) -> dict[str, Any]:
            return {
                name: {
                    "count": int(mask.sum()),
                    "coverage": float(inside[mask].mean()),
                    **summary(mask),
                }
                for name, mask in masks.items()
            }

        metrics, relation = summary(slice(None)), queries[1] % len(names)
        return Evaluation(
            baselines=metrics.pop("baselines"),
            metrics=metrics,
            by_degree=groups(degree_buckets(graph.degree(seen)[queries[::2]])),
            by_relation=groups({names[r]: relation == r for r in relation.unique().tolist()}),
            coverage={
                "answers_inside": float(inside.mean()),
                "answers_outside": int((inside == 0).sum()),
                "mean_subgraph_nodes": round(float(size.mean())),
            },
            protocol={
                "queries": f"{queries.size(1):,}, in both directions",
                "candidates": f"all {graph.num_nodes:,} entities, filtered by all splits"
                if rivals is None
                else f"{rivals.size(2):,} supplied negatives for each",
            },
        )

    def _ranks(self, batch: Data) -> Tensor:
        """``[5, Q]``: the model's and the baselines' ranks, whether the answer is in, the size."""
        level = torch.arange(batch.num_levels, device=self.device).expand(len(batch.query_type), -1)
        baselines = (
            as_columns(batch, batch.node_level, level),
            as_columns(batch, batch.node_score, torch.zeros_like(level, dtype=torch.float)),
        )
        ranks = [
            filtered_rank(scores, batch.answer_column, batch.candidate_count)
            for scores in baselines
        ]
        return torch.stack(
            [self.model.rank(batch), *ranks, batch.answer_index >= 0, batch.ptr.diff()]
        ).cpu()

    def _relation_id(self, relation: Any) -> int:
        names = self.graph.relations or []
        if relation is None and len(names) > 1:
            raise ValueError(f"'relation' is needed, such as {', '.join(map(repr, names[:5]))}")
        return 0 if relation is None else Vocabulary(names, "relation").id(relation, "relation")

    def _everything(self) -> tuple[Extractor, EdgeSet]:
        if "everything" not in self._cache:
            facts = self.facts(self.graph.links())
            known = triple_set(with_inverses(facts.triples, facts.num_relations))
            self._cache["everything"] = self.extractor(facts), known
        return self._cache["everything"]

    @torch.inference_mode()
    def _rank(
        self, node: int, relation: int, side: int, others: Tensor | None, k: int
    ) -> tuple[Tensor, Tensor]:
        extractor, known = self._everything()
        relation += side * extractor.facts.num_relations
        query = torch.tensor([[node], [relation]])
        batch, taken = extractor(query), known.targets(*query)[1]
        inside, outside = self.model(batch).cpu(), self.model.level_logits(batch)[0].cpu()
        n_id = batch.n_id.cpu()
        check_scores(inside, outside)
        if others is None:
            leaders = extractor.levels.leaders(relation, outside, k + len(n_id) + len(taken))
            others = sort(torch.cat([n_id, leaders])).unique_consecutive()
        others = others[~torch.isin(others, taken)]
        scores = outside[extractor.levels.of(others, torch.full_like(others, relation))]
        sampled = torch.from_numpy(np.isin(n_id.numpy(), others.numpy(), assume_unique=True))
        scores[torch.searchsorted(others, n_id[sampled])] = inside[sampled]
        return others, scores

    def _score(self, links: Links) -> Tensor:
        (extractor, known), triples = self._everything(), as_triples(links)
        is_known, out = known.contains(links.edge_index, links.edge_type), torch.empty(len(links))

        def own_logits(batch: Data, _: slice) -> Tensor:
            return self.model.candidate_logits(batch).gather(1, batch.answer_column[:, None]).cpu()

        for chosen in (~is_known, is_known):
            if bool(chosen.any()):
                asked = triples[:, chosen]
                source = (
                    self.extractor(extractor.facts.without(asked))
                    if chosen is is_known
                    else extractor
                )
                out[chosen] = torch.cat(map_batches(own_logits, source, asked, known)).view(-1)
        return out
