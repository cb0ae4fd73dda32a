"""Questions and answers by name, for both estimators."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.graph.checks import check_count
from torch_spottarget.graph.links import Links
from torch_spottarget.metrics.ranks import check_scores
from torch_spottarget.tasks.results import Predictions


class Answering:
    """The methods of both estimators that take and give names."""

    _graph: NamedGraph | None
    _cache: dict[Any, Any]

    @property
    def graph(self) -> NamedGraph:
        if self._graph is None:
            raise ValueError(f"this {type(self).__name__} has not been trained: call fit() first")
        return self._graph

    def predict(
        self,
        source: Any = None,
        relation: Any = None,
        k: int = 10,
        *,
        target: Any = None,
        candidates: Iterable[Any] | None = None,
    ) -> Predictions:
        """The ``k`` likeliest new links from ``source``, or into ``target``, by all known links.

        Args:
            source: A node's name. Give this or ``target``.
            relation: A relation's name, in a knowledge graph.
            k: Fewer come back if there are fewer candidates.
            target: A node's name.
            candidates: The names to choose from. Defaults to all.
        """
        check_count("k", k)
        if (source is None) == (target is None):
            raise ValueError("give one of 'source' and 'target'; score() rates a given pair")
        graph, side = self.graph, int(source is None)
        names = graph.vocabularies
        node = names[side].id(target if side else source, "target" if side else "source")
        relation_id, others = self._relation_id(relation), None
        if candidates is not None:
            listed = [candidates] if isinstance(candidates, str) else candidates
            chosen = sorted({names[1 - side].id(name, "candidates") for name in listed})
            others = torch.tensor(chosen, dtype=torch.long)
        others, scores = self._rank(node, relation_id, side, others, k)
        check_scores(scores)
        close = (
            (scores >= scores.topk(min(k, len(scores))).values[-1:]).nonzero().view(-1)
            if len(scores)
            else others
        )
        best = close[scores[close].argsort(descending=True, stable=True)[:k]]
        ends = torch.stack([torch.full_like(best, node), others[best]])
        relations = None if relation_id is None else torch.full_like(best, relation_id)
        return self._named(Links(ends.flip(0) if side else ends, relations), scores[best])

    def score(self, links: Iterable[Sequence[Any]]) -> Predictions:
        """Rates ``(source, target)`` pairs, or ``(source, relation, target)`` triples, by name.

        Links that are already known are rated with all of those hidden from the model.
        """
        rows, width = [tuple(row) for row in links], 2 if self.graph.relations is None else 3
        if any(len(row) != width for row in rows):
            raise ValueError(f"each of 'links' must hold {width} names")
        if not rows:
            return Predictions()
        source, target = self.graph.vocabularies
        ends = [[source.id(row[0], "source"), target.id(row[-1], "target")] for row in rows]
        relations = (
            torch.tensor([self._relation_id(row[1]) for row in rows]) if width == 3 else None
        )
        asked = Links(torch.tensor(ends).t().contiguous(), relations)
        return self._named(asked, self._score(asked))

    def answer(
        self,
        queries: Iterable[Mapping[str, Any]],
        k: int = 10,
        *,
        candidates: Iterable[Any] | None = None,
        explain: bool = False,
    ) -> Predictions:
        """Answers many queries, in order: by :meth:`score` if both ends are given, else by
        :meth:`predict`.

        Args:
            queries: Names under ``source``, ``relation`` and ``target``.
            explain: Adds the paths behind each answer, in a knowledge graph.
        """
        rows = [[query.get(key) for key in ("source", "relation", "target")] for query in queries]
        for _, relation, _ in rows:
            self._relation_id(relation)
        step = 2 if self.graph.relations is None else 1
        rated = iter(self.score(row[::step] for row in rows if None not in row[::2]))
        names = candidates if candidates is None or isinstance(candidates, str) else [*candidates]
        out = Predictions()
        for source, relation, target in rows:
            if source is None or target is None:
                found = self.predict(source, relation, k, target=target, candidates=names)
            else:
                found = Predictions([next(rated)])
            side = "target" if source is None else "source"
            out += self.explain(found, side=side) if explain else found
        return out

    def explain(
        self, predictions: Predictions, paths: int = 3, side: str = "source"
    ) -> Predictions:
        """Adds the paths behind each answer."""
        raise ValueError("'explain' needs a knowledge graph: a pair's score follows no paths")

    def _named(self, links: Links, scores: Tensor) -> Predictions:
        if "degree" not in self._cache:
            self._cache["degree"] = self.graph.degree(self.graph.links())
        names, out = self.graph.columns(links), Predictions()
        alone = (self._cache["degree"][links.edge_index] == 0).t().tolist()
        for i, score in enumerate(scores.tolist()):
            row = {
                key: names[key][i] if key in names else None
                for key in ("source", "relation", "target")
            }
            lonely = [
                row[key] for key, flag in zip(("source", "target"), alone[i], strict=True) if flag
            ]
            note = {"note": " and ".join(map(repr, lonely)) + " has no edges"} if lonely else {}
            out.append(row | {"score": score} | note)
        return out

    # What a subclass provides.

    def _relation_id(self, relation: Any) -> int | None:
        raise NotImplementedError

    def _rank(
        self, node: int, relation: Any, side: int, others: Tensor | None, k: int
    ) -> tuple[Tensor, Tensor]:
        """Ascending nodes that are not linked to ``node`` yet, and their scores: the best ``k``
        of ``others``, or of all, are among them."""
        raise NotImplementedError

    def _score(self, links: Links) -> Tensor:
        raise NotImplementedError
