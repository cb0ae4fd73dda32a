"""The training rule of SpotTarget, as a transform."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data.datapipes import functional_transform
from torch_geometric.transforms import BaseTransform

from torch_spottarget.graph.checks import check_ids, check_ratio, check_threshold
from torch_spottarget.graph.labels import has_labels, labelled_pairs, write_labels
from torch_spottarget.graph.links import Links, count_copies
from torch_spottarget.graph.rng import generator
from torch_spottarget.graph.stores import (
    EdgeType,
    Graph,
    GraphView,
    default_time_attr,
    edge_stores,
    moved,
    node_stores,
)
from torch_spottarget.leakage.batches import (
    SampledBatch,
    edges_to_drop,
    refuse_flipped_targets,
    triplet_pairs,
)
from torch_spottarget.leakage.exclusion import Exclusion
from torch_spottarget.leakage.held_out import without


@functional_transform("spot_target")
class SpotTarget(BaseTransform):
    """Drops the low-degree targets of one training step from its message graph.

    The targets are the pairs of ``edge_label_index`` that are edges, whatever their label. One
    goes, with its copies and its reverse, when either end has an in-degree below the threshold.

    Args:
        degree_threshold: 0 drops nothing, and ``math.inf`` every target.
        target_ratio: For full-batch training: each call draws this share of the labelled pairs,
            and returns them alone as the labels.
        graph: The whole training graph, from which the degrees come. Needed for mini-batches.
        time_attr: The edges' times, to compare with ``edge_label_time``. Defaults to ``edge_time``
            or ``time`` where the labels have times.
        seed: Makes the draws of ``target_ratio`` independent of torch's global generator.
        device: Where the result goes. By default it stays where the data is.
        **rule: ``exclude_reverse``, ``edge_type``, ``rev_edge_types``, ``num_relations``,
            ``degree`` and ``exclude``, as in :class:`SpotTargetSampler`.

    Example:
        >>> transform = SpotTarget(10, target_ratio=0.2)
        >>> for epoch in range(100):
        ...     step = transform(train)
        ...     z = model(step.x, step.edge_index)
    """

    def __init__(
        self,
        degree_threshold: float = 10,
        *,
        target_ratio: float | None = None,
        graph: Graph | None = None,
        time_attr: str | None = None,
        seed: int | None = None,
        device: torch.device | str | None = None,
        **rule: Any,
    ) -> None:
        check_threshold(degree_threshold)
        if target_ratio is not None:
            check_ratio("target_ratio", target_ratio)
        self.degree_threshold, self.target_ratio = degree_threshold, target_ratio
        self.graph, self.time_attr, self.device, self._options = graph, time_attr, device, rule
        self._generator = None if seed is None else generator(seed)
        self._rule = (
            None if graph is None else Exclusion(GraphView(graph), degree_threshold, **rule)
        )

    def forward(self, data: Graph) -> Graph:
        nodes, stores = node_stores(data), edge_stores(data)
        sampled = [
            k for k, store in stores.items() if "input_id" in store and "n_id" in nodes[k[0]]
        ]
        if sampled and self.graph is None:
            raise ValueError(
                "a mini-batch does not show its nodes' degrees: pass the training graph as "
                "SpotTarget(graph=...)"
            )
        if sampled and self.target_ratio is not None:
            raise ValueError("'target_ratio' is for whole graphs: a mini-batch has its targets")
        timed = any("edge_label_time" in store or "seed_time" in store for store in data.stores)
        view = GraphView(data, self.time_attr or (default_time_attr(data) if timed else None))
        if timed and not (view.has_edge_time or view.node_time or "time" in data):
            raise ValueError("the labels have times, so name the graph's times in 'time_attr'")
        rule = self._rule or Exclusion(view, self.degree_threshold, **self._options)
        node = self._global_ids(data, view)

        batches = [self._mini_batch(data, view, node, key) for key in sampled] or [
            self._whole_graph(view, node, key) for key, store in stores.items() if has_labels(store)
        ]
        if not batches:
            raise ValueError("'data' has no 'edge_label_index' to take the targets from")
        if sampled and not stores[sampled[0]].get("num_sampled_edges"):
            refuse_flipped_targets(rule, batches[0], any("e_id" not in s for s in stores.values()))
        if self.graph is None and self.target_ratio is None:
            _refuse_if_all_targets(view, rule, batches)
        drops = [edges_to_drop(rule, batch) for batch in batches]
        dropped = {key: reduce(torch.logical_or, (drop[key] for drop in drops)) for key in stores}
        return moved(without(data, view, dropped), self.device)

    def _whole_graph(self, view: GraphView, node: dict[str, Tensor], key: EdgeType) -> SampledBatch:
        pairs, label = labelled_pairs(view.stores[key], view.size(key))
        index = torch.arange(len(pairs))
        if self.target_ratio is not None:
            count = math.ceil(self.target_ratio * len(pairs) - 1e-9)
            index = torch.randperm(len(pairs), generator=self._generator)[:count].sort().values
            pairs = pairs[index]
            write_labels(view.stores[key], pairs, None if label is None else label[index])
        return SampledBatch(node, view.links, key, pairs, index)

    def _mini_batch(
        self, data: Graph, view: GraphView, node: dict[str, Tensor], key: EdgeType
    ) -> SampledBatch:
        store, source, target = view.stores[key], *(node_stores(data)[kind] for kind in key[::2])
        if "src_index" in source:
            ends = source.src_index, target.dst_pos_index, target.dst_neg_index
            pairs = triplet_pairs(*ends, source.get("seed_time"))
        else:  # PyG's loader leaves the whole graph's other label attributes in place.
            pairs = Links(store.edge_label_index, None, store.get("edge_label_time"))
        return SampledBatch(node, view.links, key, pairs, store.input_id, "batch" in source)

    def _global_ids(self, data: Graph, view: GraphView) -> dict[str, Tensor]:
        if self.graph is None or self._rule is None or self._rule.graph is None:
            return {}
        out = {}
        for kind, store in node_stores(data).items():
            n_id, own = store.get("n_id"), node_stores(self.graph)[kind].get("n_id")
            if n_id is None:
                n_id = torch.arange(view.num_nodes[kind])
            elif own is not None:  # A loader then hands on the graph's own ids, not positions.
                values, order = own.to(n_id).sort()
                if bool((values[1:] == values[:-1]).any()):
                    raise ValueError("the 'n_id' of 'graph' repeats, so it names no node")
                n_id = order[torch.searchsorted(values, n_id).clamp_(max=len(own) - 1)]
            out[kind] = check_ids("n_id", n_id, self._rule.graph.num_nodes[kind])
        return out

    def __repr__(self) -> str:
        return f"{type(self).__name__}(degree_threshold={self.degree_threshold})"


def _are_targets(edges: Links, targets: Links, key: EdgeType) -> bool:
    labelled = count_copies(edges, targets) > 0
    if key[0] == key[2]:
        labelled |= edges.edge_index[0] == edges.edge_index[1]
    return bool(labelled.all())


def _refuse_if_all_targets(view: GraphView, rule: Exclusion, batches: list[SampledBatch]) -> None:
    for batch in batches:
        key, edges = batch.key, replace(view.links[batch.key], time=None)
        targets = rule.reverses.both(key, replace(batch.pairs, time=None))[key]
        # A few edges usually settle it.
        if len(edges) and all(_are_targets(part, targets, key) for part in (edges[:64], edges)):
            raise ValueError(
                "every edge is a target, so each step would lose all of its low-degree edges. "
                "Pass 'target_ratio' to train on a fresh share at each call, or use mini-batches: "
                "SpotTargetLoader, or a loader with transform=SpotTarget(graph=...)"
            )
