"""``LinkNeighborLoader`` on our sampler."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.loader import LinkLoader
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from torch_spottarget.graph.checks import check_edges
from torch_spottarget.graph.labels import has_labels, is_positive, labelled_pairs, write_labels
from torch_spottarget.graph.links import Links, count_copies, joined
from torch_spottarget.graph.masking import like_adj_t, take
from torch_spottarget.graph.rng import generator
from torch_spottarget.graph.stores import (
    EDGE,
    NODE,
    EdgeType,
    Graph,
    attribute_level,
    by_type,
    edge_stores,
    find_edge_type,
    node_stores,
)
from torch_spottarget.loader.sampler import SpotTargetSampler
from torch_spottarget.loader.shuffling import with_lean_shuffle

_SAMPLER_OPTIONS = (
    *("replace", "subgraph_type", "disjoint", "time_attr", "temporal_strategy", "weight_attr"),
    *("exclude_reverse", "rev_edge_types", "num_relations", "degree", "exclude"),
)


class SpotTargetLoader(LinkLoader):
    """A drop-in ``LinkNeighborLoader`` that hides each batch's low-degree targets.

    Args:
        data: A graph, or a split. Without ``edge_label_index``, a split's own labelled pairs are
            used, with their labels and times; a graph without labels gives all of its edges.
        num_neighbors: The fan-out of each hop (-1: all), or such a list for each edge type.
        degree_threshold: A target is hidden when either end has an in-degree below this.
        edge_label_index: ``[2, n]``; in a heterogeneous graph ``(edge_type, pairs)`` or the type.
        edge_label: ``[n]``.
        edge_label_time: ``[n]``, with ``time_attr``.
        edge_type: Another way to name the type of the labelled pairs.
        seed: Fixes the order and the draws, with or without workers.
        device: Where the batches go.
        **kwargs: The options of :class:`SpotTargetSampler` and of ``LinkNeighborLoader``.

    Example:
        >>> loader = SpotTargetLoader(train, [15, 10], batch_size=512, neg_sampling="binary")
        >>> for batch in loader:
        ...     z = model(batch.x, batch.edge_index)
    """

    def __init__(
        self,
        data: Graph,
        num_neighbors: Any,
        degree_threshold: float = 10,
        *,
        edge_label_index: Any = None,
        edge_label: Tensor | None = None,
        edge_label_time: Tensor | None = None,
        edge_type: Any = None,
        seed: int | None = None,
        device: torch.device | str | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.pop("is_sorted", None)  # Only a hint to PyG's sampler.
        if not kwargs.pop("directed", True):  # PyG's older spelling.
            kwargs["subgraph_type"] = "induced"
        options = {name: kwargs.pop(name) for name in _SAMPLER_OPTIONS if name in kwargs}
        self.key, edge_label_index = _target_type(data, edge_label_index, edge_type)
        sampler = SpotTargetSampler(
            data, num_neighbors, degree_threshold, edge_type=self.key, seed=seed, **options
        )
        graph, self.device = sampler.graph, device

        if edge_label_index is None:
            store, pairs, label = graph.stores[self.key], graph.links[self.key], None
            if has_labels(store):
                pairs, label = labelled_pairs(store, graph.size(self.key))
            draws = kwargs.get("neg_sampling") or kwargs.get("neg_sampling_ratio")
            if draws and label is not None and edge_label is None and edge_label_time is None:
                # PyG would shift the labels, and so turn the split's negatives into positives.
                real = is_positive(pairs, label) | (count_copies(pairs, graph.links[self.key]) > 0)
                kwargs["input_id"] = real.nonzero().view(-1)
                pairs, label = pairs[real], None if _is_triplet(draws) else label[real]
            edge_label_index = pairs.edge_index
            edge_label = label if edge_label is None else edge_label
            if edge_label_time is None and sampler.time_attr is not None:
                edge_label_time = pairs.time
        edge_label_index = check_edges("edge_label_index", edge_label_index, graph.size(self.key))
        for name, value in (("edge_label", edge_label), ("edge_label_time", edge_label_time)):
            if value is not None and len(value) != edge_label_index.size(1):
                raise ValueError(f"'{name}' must hold one entry for each labelled pair")
        if (edge_label_time is None) != (sampler.time_attr is None):
            raise ValueError("temporal sampling needs both 'edge_label_time' and 'time_attr'")

        if seed is not None:
            kwargs.setdefault("generator", generator(seed))
        if device is not None:
            kwargs["filter_per_worker"] = False  # A forked worker cannot use CUDA.
        self._edge_attributes = {key: graph.edge_attributes(key) for key in graph.links}
        pairs_cpu = edge_label_index.cpu()
        super().__init__(
            data,
            sampler,
            (self.key, pairs_cpu) if graph.is_hetero else pairs_cpu,
            edge_label,
            edge_label_time,
            **with_lean_shuffle(kwargs, pairs_cpu.size(1)),
        )

    def collate_fn(self, index: Any) -> Any:
        """Samples a batch."""
        if isinstance(index, list):  # NumPy reads a list faster than torch does.
            index = torch.from_numpy(np.array(index, np.int64))
        return super().collate_fn(index)

    def filter_fn(self, out: SamplerOutput | HeteroSamplerOutput) -> Graph:
        """Joins a sample with its attributes. PyG's own can mistake labels for attributes."""
        if self.transform_sampler_output is not None:
            out = self.transform_sampler_output(out)
        graph, batch = self.link_sampler.graph, copy.copy(self.data)
        node, nodes, edges = by_type(out.node, NODE), node_stores(batch), edge_stores(batch)
        for kind, store in nodes.items():
            num_edges = None if graph.is_hetero else len(graph.links[EDGE])
            for name in list(store):
                if attribute_level(store, name, graph.num_nodes[kind], num_edges) == "node":
                    store[name] = take(name, store[name], node[kind])
            store.n_id, store.num_nodes = store.get("n_id", node[kind]), len(node[kind])
            store.batch = by_type(out.batch, NODE).get(kind)
            store.num_sampled_nodes = by_type(out.num_sampled_nodes, NODE).get(kind)

        for key, store in edges.items():
            row, col = by_type(out.row, EDGE)[key], by_type(out.col, EDGE)[key]
            e_id = by_type(out.edge, EDGE).get(key)
            edge_index = joined([row.numpy(), col.numpy()]).view(2, len(row))
            if "adj_t" in store:
                size = len(node[key[0]]), len(node[key[2]])
                order = (col * size[0] + row).argsort(stable=True)
                edge_index, e_id = edge_index[:, order], None if e_id is None else e_id[order]
                store.adj_t = like_adj_t(store.adj_t, edge_index, e_id, size)
            if "edge_index" in store:
                store.edge_index = edge_index.to(store.edge_index.device)
            for name in [name for name in store if "edge_label" in name]:
                del store[name]
            for name in self._edge_attributes[key]:
                if name in store:
                    store[name] = None if e_id is None else take(name, store[name], e_id)
            store.e_id = store.get("e_id", e_id)
            store.num_sampled_edges = by_type(out.num_sampled_edges, EDGE).get(key)

        source, target, store = nodes[self.key[0]], nodes[self.key[2]], edges[self.key]
        store.input_id, *labels, time = out.metadata
        if len(labels) == 3:
            source.src_index, target.dst_pos_index, target.dst_neg_index = labels
            source.seed_time = target.seed_time = time
        else:
            relation = self._relations(store.input_id, node, labels[0])
            write_labels(store, Links(labels[0], relation, time), labels[1])
        batch = batch if self.transform is None else self.transform(batch)
        return batch if self.device is None else batch.to(self.device)

    def _relations(self, input_id: Tensor, node: dict[str, Tensor], pairs: Tensor) -> Tensor | None:
        """The pairs' relations in a typed graph. A drawn negative takes that of its positive."""
        if self.link_sampler.graph.links[self.key].edge_type is None:
            return None
        ends = [node[self.key[2 * side]][pairs[side, : len(input_id)]] for side in (0, 1)]
        found = self.link_sampler.rule.with_relations(self.key, Links(torch.stack(ends)), input_id)
        position = torch.arange(pairs.size(1)) % len(input_id)
        return None if found.edge_type is None else found.edge_type[position]


def _target_type(data: Graph, pairs: Any, edge_type: Any) -> tuple[EdgeType, Any]:
    """Takes PyG's ways to name an edge type out of ``edge_label_index``."""
    stores = edge_stores(data)
    if EDGE in stores:
        return EDGE, pairs
    if isinstance(pairs, str | tuple | list):
        edge_type, pairs = (pairs, None) if isinstance(pairs[-1], str) else (pairs[0], pairs[1])
    if edge_type is None:
        labelled = [key for key, store in stores.items() if has_labels(store)] or list(stores)
        if len(labelled) != 1:
            raise ValueError(f"name the type of the targets in 'edge_type': one of {labelled}")
        edge_type = labelled[0]
    return find_edge_type("edge_label_index", edge_type, stores), pairs


def _is_triplet(negatives: Any) -> bool:
    mode: Any = negatives.get("mode") if isinstance(negatives, dict) else negatives
    return mode == "triplet" or (hasattr(mode, "is_triplet") and mode.is_triplet())
