"""SpotTarget at inference: held-out edges leave the graph, whatever their degree."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from torch_spottarget.graph.checks import check_edges, check_ids
from torch_spottarget.graph.labels import has_labels, positives_and_negatives
from torch_spottarget.graph.links import Links, at_or_after, matches
from torch_spottarget.graph.masking import drop_edges
from torch_spottarget.graph.stores import (
    EDGE,
    EdgeType,
    Graph,
    GraphView,
    edge_stores,
    find_edge_type,
)
from torch_spottarget.leakage.reverses import Reverses

HeldOut = list[tuple[EdgeType, Links]]


def read_held_out(name: str, value: Any, known: Any, edge_type: Any = None) -> HeldOut:
    """Reads the argument ``name``, for a graph with the ``known`` edge types.

    It is ``[2, n]`` pairs, ``[3, n]`` triples, a dictionary of either by edge type, a split (whose
    positives are taken), or a list of these.
    """
    if value is None:
        return []
    if isinstance(value, Data | HeteroData):
        stores = {key: store for key, store in edge_stores(value).items() if has_labels(store)}
        if not stores:
            raise ValueError(f"'{name}' has no 'edge_label_index' or 'pos_edge_label_index'")
        return [
            (find_edge_type(name, key, known), positives_and_negatives(store)[0])
            for key, store in stores.items()
        ]
    if isinstance(value, tuple) and len(value) == 2 and not isinstance(value[0], Tensor | Data):
        value = {value[0]: value[1]}  # PyG's (edge_type, pairs)
    if isinstance(value, Mapping):
        return [out for key, v in value.items() for out in read_held_out(name, v, known, key)]
    if isinstance(value, list | tuple):
        return [out for part in value for out in read_held_out(name, part, known, edge_type)]
    if edge_type is None and EDGE not in known:
        raise ValueError(f"'{name}' needs an 'edge_type' in a heterogeneous graph")
    key = EDGE if edge_type is None else find_edge_type("edge_type", edge_type, known)
    value = check_ids(name, value)
    if value.dim() == 2 and len(value) == 3:
        return [(key, Links(value[::2], value[1]))]
    return [(key, Links(check_edges(name, value)))]


def check_held_out(name: str, held_out: HeldOut, graph: GraphView) -> HeldOut:
    """Requires ids within the graph, where the graph says how many nodes it has."""
    for key, links in held_out:
        if key[0] in graph.sized and key[2] in graph.sized:
            check_edges(name, links.edge_index, graph.size(key))
        if links.edge_type is not None and graph.links[key].edge_type is None:
            raise ValueError(f"'{name}' holds triples, but the graph has no 'edge_type'")
    return held_out


def leaking_edges(
    edges: Mapping[EdgeType, Links], held_out: HeldOut, reverses: Reverses
) -> dict[EdgeType, Tensor]:
    """Marks the copies of held-out edges and, where there are times, all edges from then on."""
    hidden: dict[EdgeType, dict[tuple[bool, bool], list[Links]]] = {key: {} for key in edges}
    for key, links in held_out:
        for other, part in reverses.both(key, links).items():
            columns = part.edge_type is None, part.time is None
            hidden.get(other, {}).setdefault(columns, []).append(part)
    starts = [links.time.min() for _, links in held_out if links.time is not None and len(links)]
    out = {}
    for key, links in edges.items():
        out[key] = links.edge_index.new_zeros(len(links), dtype=torch.bool)
        for parts in hidden[key].values():
            out[key] |= matches(links, Links.cat(parts))
        if links.time is not None:
            for start in starts:
                out[key] |= at_or_after(links.time, start)
    return out


def without(data: Graph, graph: GraphView, drop: Mapping[EdgeType, Tensor]) -> Graph:
    """A shallow copy of ``data``, of which ``graph`` is the view, without the marked edges."""
    out = copy.copy(data)
    stores = edge_stores(out)
    for key, mask in drop.items():
        drop_edges(graph, key, mask, stores[key])
    return out
