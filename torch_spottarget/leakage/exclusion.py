"""SpotTarget in training: which of a batch's targets leave its message graph.

The transform, the hook and the sampler all ask this one rule.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torch_spottarget.graph.checks import check_threshold
from torch_spottarget.graph.edge_set import EdgeSet
from torch_spottarget.graph.jit import array, ids
from torch_spottarget.graph.labels import has_labels, labelled_pairs
from torch_spottarget.graph.links import Links, count_copies
from torch_spottarget.graph.stores import EDGE, NODE, EdgeType, GraphView, by_type
from torch_spottarget.leakage.held_out import check_held_out, leaking_edges, read_held_out
from torch_spottarget.leakage.reverses import Reverses


class Exclusion:
    """Hides a target ``(u, v)`` when ``min(degree[u], degree[v]) < degree_threshold``.

    Args:
        graph: The whole training graph; or only its edge types, where its edges cannot be read.
            Every labelled pair then counts as an edge, and ``degree`` is needed.
        degree_threshold: 0 hides nothing and ``math.inf`` every target.
        exclude_reverse: Whether a target takes its reverse with it.
        edge_type: In a heterogeneous graph, the type of the targets.
        rev_edge_types: Its reverse type, or a dictionary of them. Found if not given.
        num_relations: ``R``, if a typed graph holds inverses under ``r + R``. Found if not given.
        degree: Replaces the in-degrees: a tensor, or one for each node type.
        exclude: Edges that are hidden for good, with their reverses: ``[2, n]`` pairs, ``[3, n]``
            triples, a dictionary of them by edge type, a split, or a list of these.
    """

    def __init__(
        self,
        graph: GraphView | list[EdgeType],
        degree_threshold: float = 10,
        *,
        exclude_reverse: bool = True,
        edge_type: Any = None,
        rev_edge_types: Any = None,
        num_relations: int | None = None,
        degree: Tensor | Mapping[str, Tensor] | None = None,
        exclude: Any = None,
    ) -> None:
        check_threshold(degree_threshold)
        self.threshold = degree_threshold
        self.graph = graph if isinstance(graph, GraphView) else None
        links = graph.links if isinstance(graph, GraphView) else dict.fromkeys(graph)
        self.reverses = Reverses(links, exclude_reverse, edge_type, rev_edge_types, num_relations)
        self.banned = read_held_out("exclude", exclude, links, edge_type)
        self._sets: dict[tuple[EdgeType, bool], EdgeSet | None] = {}

        # For each edge type, which of its edges are banned.
        self.is_banned: dict[EdgeType, Tensor] = {}
        if self.graph is not None and self.banned:
            check_held_out("exclude", self.banned, self.graph)
            self.is_banned = leaking_edges(self.graph.links, self.banned, self.reverses)
        self.degree = self._degrees(by_type(degree, NODE), list(links))
        self._low = {kind: array(d < degree_threshold) for kind, d in self.degree.items()}

    def hidden(
        self, key: EdgeType, targets: Links, is_edge: Callable[[Links], Tensor] | None = None
    ) -> dict[EdgeType, Links]:
        """The edges to hide for the labelled pairs ``targets`` of type ``key``, by edge type.

        A target with a time is always hidden, from that time on.

        Args:
            is_edge: Stands in for :meth:`is_edge`, where the caller has an index of its own.
        """
        if targets.time is None:
            source, target = ids(targets.edge_index)
            low = self._low[key[0]][source] | self._low[key[2]][target]
            targets = targets[torch.from_numpy(low)]
            if len(targets):
                found = is_edge(targets) if is_edge else self.is_edge(key, targets)
                targets = targets if bool(found.all()) else targets[found]
        return self.reverses.both(key, targets)

    def is_edge(self, key: EdgeType, pairs: Links) -> Tensor:
        """``[n]``: whether each pair, or triple, is in the graph."""
        if self.graph is None:
            return pairs.edge_index.new_ones(len(pairs), dtype=torch.bool)
        links = self.graph.links[key]
        typed = pairs.edge_type is not None and links.edge_type is not None
        if (key, typed) not in self._sets:  # A rule that is asked only once need not sort.
            self._sets[key, typed] = None
            return count_copies(replace(pairs, time=None), links) > 0
        edges = self._sets[key, typed]
        if edges is None:
            edges = EdgeSet(links.edge_index, links.edge_type if typed else None)
            self._sets[key, typed] = edges
        return edges.contains(pairs.edge_index, pairs.edge_type if typed else None)

    def with_relations(self, key: EdgeType, pairs: Links, input_id: Tensor) -> Links:
        """Adds their relations to pairs that are the graph's labels, or edges, number ``input_id``.

        Other pairs in a typed graph stay untyped, and so match every relation.
        """
        if self.graph is None or self.graph.links[key].edge_type is None or not len(pairs):
            return pairs
        store = self.graph.stores[key]
        labels = [labelled_pairs(store)[0]] if has_labels(store) else []
        for origin in (*labels, self.graph.links[key]):
            if origin.edge_type is not None and 0 <= input_id.min() <= input_id.max() < len(origin):
                found = origin[input_id].to(pairs.edge_index.device)
                if torch.equal(found.edge_index, pairs.edge_index):
                    return replace(pairs, edge_type=found.edge_type)
        return pairs

    def require_flippable(self) -> None:
        """Refuses bidirectional subgraphs where flipping a kept edge could rebuild a target."""
        links = self.graph.links.values() if self.graph else ()
        if not self.reverses.exclude_reverse or any(part.edge_type is not None for part in links):
            raise ValueError(
                "subgraph_type='bidirectional' would turn a target's reverse back into the target, "
                "so it goes with neither exclude_reverse=False nor a graph with 'edge_type'"
            )

    def _degrees(self, given: dict[str, Tensor], keys: list[EdgeType]) -> dict[str, Tensor]:
        if self.graph is None:
            needed = {kind for key in keys for kind in key[::2]}
            if not given or not set(given) <= needed:
                form = "a tensor" if keys == [EDGE] else f"a tensor for each of {sorted(needed)}"
                raise ValueError(f"a feature and graph store needs 'degree': {form}")
            return {kind: torch.as_tensor(value).cpu() for kind, value in given.items()}
        sizes = self.graph.num_nodes
        for kind, value in given.items():
            if torch.as_tensor(value).shape != (sizes.get(kind),):
                raise ValueError(f"'degree' must hold one value for each node, of {sizes}")
        out = {kind: torch.zeros(size, dtype=torch.long) for kind, size in sizes.items()}
        for key, links in self.graph.links.items():
            target = links.edge_index[1]
            target = target[~self.is_banned[key]] if self.is_banned else target
            out[key[2]] += torch.bincount(target, minlength=sizes[key[2]]).cpu()
        return out | {kind: torch.as_tensor(value).cpu() for kind, value in given.items()}
