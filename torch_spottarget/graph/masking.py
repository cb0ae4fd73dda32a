"""Cutting a store's edges together with their attributes."""

from typing import Any

import numpy as np
from torch import Tensor
from torch_geometric.utils import to_edge_index, to_torch_sparse_tensor

from torch_spottarget.graph.links import select, true_positions
from torch_spottarget.graph.stores import EdgeType, GraphView, Store, attribute_dim


def take(key: str, value: Any, index: Tensor) -> Any:
    """The entries ``index`` of the node or edge attribute ``key``."""
    if isinstance(value, Tensor):
        return select(value, index, attribute_dim(key))
    if isinstance(value, list | tuple):
        return [value[i] for i in index.tolist()]
    if isinstance(value, np.ndarray):
        return value.take(index.cpu().numpy(), attribute_dim(key))
    return value[index]


def recount(counts: list[int] | None, drop: Tensor) -> list[int] | None:
    """``num_sampled_edges`` after dropping the marked edges."""
    if counts is None or sum(counts) != len(drop):
        return None
    return [len(hop) - int(hop.count_nonzero()) for hop in drop.split(list(counts))]


def drop_edges(graph: GraphView, key: EdgeType, drop: Tensor, out: Store) -> None:
    """Writes the edges ``key`` of ``graph``, less the marked ones, into ``out``, a copy's store."""
    if not bool(drop.any()):
        return
    store, kept = graph.stores[key], true_positions(~drop)
    names = graph.edge_attributes(key)
    if not graph.is_hetero and "x" not in store:
        out.num_nodes = graph.size(key)[0]  # PyG would otherwise count the nodes that have edges.
    if "adj_t" in store:
        edge_index = select(graph.links[key].edge_index, kept, 1)
        out.adj_t = like_adj_t(store.adj_t, edge_index, kept, graph.size(key))
    if "edge_index" in store:  # A mask lets an EdgeIndex keep its sort order.
        plain = type(store.edge_index) is Tensor
        out.edge_index = select(store.edge_index, kept, 1) if plain else store.edge_index[:, ~drop]
    for name in names:
        out[name] = take(name, store[name], kept)
    if "num_sampled_edges" in store:
        out.num_sampled_edges = recount(store.num_sampled_edges, drop)


def like_adj_t(adj_t: Any, edge_index: Tensor, e_id: Tensor | None, size: tuple[int, int]) -> Any:
    """A matrix of the same kind as ``adj_t``, for edges in its order and their ids within it."""
    is_torch = isinstance(adj_t, Tensor)
    value = to_edge_index(adj_t)[1] if is_torch else adj_t.storage.value()
    value = None if value is None or e_id is None else value[e_id]
    if is_torch:
        return to_torch_sparse_tensor(edge_index.flip(0), value, size[::-1], True, adj_t.layout)
    return type(adj_t)(row=edge_index[1], col=edge_index[0], value=value, sparse_sizes=size[::-1])
