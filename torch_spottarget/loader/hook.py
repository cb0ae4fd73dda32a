"""SpotTarget for PyG's own sampler."""

import copy
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric.loader import LinkLoader
from torch_geometric.sampler import HeteroSamplerOutput, NeighborSampler, SamplerOutput

from torch_spottarget.graph.labels import has_labels
from torch_spottarget.graph.links import Links, select, true_positions
from torch_spottarget.graph.masking import recount
from torch_spottarget.graph.stores import EDGE, NODE, EdgeType, GraphView, by_type, find_edge_type
from torch_spottarget.leakage.batches import (
    BIDIRECTIONAL,
    SampledBatch,
    edges_to_drop,
    refuse_flipped_targets,
    triplet_pairs,
)
from torch_spottarget.leakage.exclusion import Exclusion

Output: TypeAlias = SamplerOutput | HeteroSamplerOutput

_USE_ATTACH = (
    "a sampler's output does not say which time or relation an edge has: for a timed or typed "
    "graph, use SpotTargetHook.attach(loader)"
)


class SpotTargetHook:
    """Drops a batch's low-degree targets from what ``LinkNeighborLoader`` has sampled.

    A node that drew its own target is left with one neighbour fewer, which a model can notice at
    small fan-outs. :class:`SpotTargetLoader` hides the targets first, and is faster.

    Args:
        data: The training graph, or a ``(FeatureStore, GraphStore)`` pair, which needs ``degree``.
        degree_threshold: A target is dropped when either end has an in-degree below this.
        edge_type: In a heterogeneous graph, the type of the labelled pairs.
        **rule: ``exclude_reverse``, ``rev_edge_types``, ``num_relations``, ``degree`` and
            ``exclude``: see :class:`~torch_spottarget.leakage.exclusion.Exclusion`.

    Example:
        >>> loader = LinkNeighborLoader(train, [15, 10], batch_size=512, neg_sampling="binary")
        >>> SpotTargetHook.attach(loader, degree_threshold=10)
    """

    def __init__(
        self, data: Any, degree_threshold: float = 10, *, edge_type: Any = None, **rule: Any
    ) -> None:
        stores = [] if isinstance(data, tuple) else getattr(data, "stores", [])
        described = any(k in store for store in stores for k in ("time", "edge_time", "edge_type"))
        if described or rule.pop("time_attr", None) is not None:
            raise ValueError(_USE_ATTACH)
        self._set_up(data, degree_threshold, edge_type, rule)

    @classmethod
    def attach(
        cls, loader: LinkLoader, degree_threshold: float = 10, **rule: Any
    ) -> "SpotTargetHook":
        """Installs a hook on ``loader``, ahead of any that it has, with its graph and modes."""
        sampler = getattr(loader, "link_sampler", None)
        if not isinstance(sampler, NeighborSampler):
            raise ValueError("'loader' must be a LinkNeighborLoader that uses PyG's own sampler")
        for name in ("edge_type", "time_attr"):  # The loader knows both.
            rule.pop(name, None)
        hook = cls.__new__(cls)
        hook._set_up(loader.data, degree_threshold, loader.input_data.input_type, rule)
        hook._attached, hook._next = True, loader.transform_sampler_output
        hook._order = by_type(sampler.edge_permutation, EDGE)
        hook._time = {
            tuple(key.split("__")) if isinstance(key, str) else key: time
            for key, time in by_type(sampler.edge_time, EDGE).items()
        }
        graph = hook.rule.graph
        if graph is not None and not graph.is_hetero and sampler.node_time is not None:
            store = graph.stores[EDGE]
            if any(store[name] is sampler.node_time for name in graph.edge_attributes(EDGE)):
                raise ValueError(
                    "the graph has as many edges as nodes, and PyG took 'time_attr' for the nodes' "
                    "times: name it 'edge_time' or 'node_time', or use SpotTargetLoader"
                )
        if sampler.subgraph_type.value == "bidirectional":
            if hook.key != EDGE or hook._time:
                raise ValueError(BIDIRECTIONAL)
            hook.rule.require_flippable()
        loader.transform_sampler_output = hook
        return hook

    def _set_up(self, data: Any, threshold: float, edge_type: Any, rule: dict[str, Any]) -> None:
        graph: GraphView | list[EdgeType]
        if isinstance(data, tuple):
            graph = keys = list({a.edge_type or EDGE for a in data[1].get_all_edge_attrs()})
            labelled = []
        else:
            graph = GraphView(data)
            graph.require_edges()
            keys = list(graph.links)
            labelled = [key for key in keys if has_labels(graph.stores[key])]
        if edge_type is None:
            likely = labelled or [key for key in keys if not key[1].startswith("rev_")]
            if len(likely) != 1:
                raise ValueError(
                    f"name the type of the targets in 'edge_type', one of {keys}, or use "
                    f"SpotTargetHook.attach(loader)"
                )
            edge_type = likely[0]
        self.key = find_edge_type("edge_type", edge_type, keys)
        self.rule = Exclusion(graph, threshold, edge_type=self.key, **rule)
        self._attached, self._next = False, None
        self._order: dict[EdgeType, Tensor | None] = {}
        self._time: dict[Any, Tensor] = {}

    def __call__(self, out: Output) -> Output:
        input_id, *labels, time = out.metadata
        if time is not None and not self._attached:
            raise ValueError(_USE_ATTACH)
        node = by_type(out.node, NODE)
        row, col, e_id, counts = (
            by_type(part, EDGE) for part in (out.row, out.col, out.edge, out.num_sampled_edges)
        )
        first_hop = {key: hops[0] for key, hops in counts.items() if len(hops)}
        disjoint = out.batch is not None
        # Without trees or bans only the first hop can lose an edge, so the rest is not looked at.
        near = {} if disjoint or self.rule.banned else first_hop
        edges = {
            key: self._edges(key, row[key], col[key], e_id.get(key), near.get(key)) for key in row
        }
        pairs = (
            triplet_pairs(*out.metadata[1:]) if len(labels) == 3 else Links(labels[0], None, time)
        )
        batch = SampledBatch(node, edges, self.key, pairs, input_id, disjoint)
        if not self._attached:
            self._check_type(batch, out)
            if not first_hop:
                lost_ids = any(e_id.get(key) is None for key in row)
                refuse_flipped_targets(self.rule, batch, lost_ids)

        for key, drop in edges_to_drop(self.rule, batch).items():
            kept = true_positions(~drop)
            if len(kept) == len(drop):
                continue
            for part in (row, col, e_id):
                if part.get(key) is not None:
                    head, tail = select(part[key], kept, 0), part[key][len(drop) :]
                    part[key] = torch.cat([head, tail]) if len(tail) else head
            if key in counts:
                counts[key] = (
                    [len(kept), *counts[key][1:]] if key in near else recount(counts[key], drop)
                )
        out = copy.copy(out)
        for name, part in (
            ("row", row),
            ("col", col),
            ("edge", e_id),
            ("num_sampled_edges", counts),
        ):
            if part:
                setattr(out, name, part[EDGE] if isinstance(out, SamplerOutput) else part)
        return out if self._next is None else self._next(out)

    def _edges(
        self, key: EdgeType, row: Tensor, col: Tensor, e_id: Tensor | None, count: int | None
    ) -> Links:
        """The first ``count`` sampled edges, with their relations and times."""
        e_id = None if e_id is None else e_id[:count]
        relation = self.rule.graph.links[key].edge_type if self.rule.graph else None
        time = self._time.get(key)
        if e_id is not None and time is not None:  # The sampler keeps times in its own order.
            time = select(time, e_id, 0)
        if e_id is not None and relation is not None:
            order = self._order.get(key)
            relation = select(relation, e_id if order is None else select(order, e_id, 0), 0)
        return Links(torch.stack([row[:count], col[:count]]).long(), relation, time)

    def _check_type(self, batch: SampledBatch, out: Output) -> None:
        """Without the loader, the type of its targets shows only in what it returns."""
        for kind, end in zip(self.key[::2], batch.pairs.edge_index, strict=True):
            seeds = by_type(out.num_sampled_nodes, NODE).get(kind) or [
                len(batch.node.get(kind, ()))
            ]
            if len(end) and int(end.max()) >= seeds[0]:
                raise ValueError(
                    f"the loader's targets are not of the hook's 'edge_type', {self.key}"
                )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(degree_threshold={self.rule.threshold})"
