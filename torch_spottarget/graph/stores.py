"""One way to read ``Data`` and ``HeteroData``: a homogeneous graph is the case of one type."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import to_edge_index

from torch_spottarget.graph.checks import check_edges, check_ids
from torch_spottarget.graph.links import Links

EdgeType = tuple[str, str, str]
Graph: TypeAlias = Data | HeteroData
Store = Any

NODE = "node"
EDGE: EdgeType = (NODE, "to", NODE)

_LABEL_KEYS = {"input_id", "src_index", "dst_pos_index", "dst_neg_index", "seed_time"}
_COUNT_KEYS = {"num_sampled_nodes", "num_sampled_edges"}


def node_stores(data: Graph) -> dict[str, Store]:
    if isinstance(data, HeteroData):
        return dict(data.node_items())
    if not isinstance(data, Data):
        raise TypeError(f"'data' must be a Data or HeteroData object, got {type(data).__name__}")
    return {NODE: data.node_stores[0]}


def edge_stores(data: Graph) -> dict[EdgeType, Store]:
    if isinstance(data, HeteroData):
        return dict(data.edge_items())
    return {EDGE: node_stores(data)[NODE]}


def by_type(value: Any, key: Any) -> dict[Any, Any]:
    """``value`` if it is given for each type, else ``{key: value}``."""
    return {} if value is None else dict(value) if isinstance(value, Mapping) else {key: value}


def find_edge_type(name: str, value: Any, known: Any) -> EdgeType:
    """The one of the ``known`` edge types that ``value`` names, in full or by its relation."""
    wanted = value if isinstance(value, str) else tuple(value)
    found = [key for key in known if wanted in (key, key[1], (key[0], key[2]))]
    if len(found) != 1:
        raise ValueError(f"'{name}' must name one of the edge types {list(known)}, got {value!r}")
    return found[0]


def moved(data: Graph, device: torch.device | str | None) -> Graph:
    """``data`` on ``device``, if one is given. It changes ``data``, so pass a copy."""
    return data if device is None else data.to(device)


def listed(edge_types: Any) -> list[Any]:
    """One edge type, a list of them, or ``None``, as a list."""
    if edge_types is None:
        return []
    single = isinstance(edge_types, str) or (
        isinstance(edge_types, tuple) and isinstance(edge_types[0], str)
    )
    return [edge_types] if single else list(edge_types)


def stored_edges(store: Store) -> Tensor | None:
    """The edges of a store, from ``edge_index`` or ``adj_t``."""
    if "adj_t" not in store:
        return store.get("edge_index")
    edge_index = to_edge_index(store.adj_t)[0].flip(0)
    if "edge_index" in store and not torch.equal(store.edge_index.long(), edge_index):
        raise ValueError(
            "'edge_index' and 'adj_t' hold different edges, or another order: keep one"
        )
    return edge_index


def attribute_level(store: Store, key: str, num_nodes: int | None, num_edges: int | None) -> str:
    """``"node"``, ``"edge"`` or ``""``: by an attribute's length and, if both fit, its name.

    Labels are neither, even when there are as many of them as edges or nodes.
    """
    value = store[key]
    if key in ("edge_index", "adj_t") or key in _LABEL_KEYS | _COUNT_KEYS:
        return ""
    if "edge_label" in key and any(name.endswith("edge_label_index") for name in store):
        return ""
    if isinstance(value, list | tuple):
        length = len(value)
    elif len(getattr(value, "shape", ())):
        length = value.shape[attribute_dim(key)]
    else:
        return ""
    if length == num_edges and length == num_nodes:
        return "edge" if "edge" in key or key in ("e_id", "time", "weight") else "node"
    return "edge" if length == num_edges else "node" if length == num_nodes else ""


def attribute_dim(key: str) -> int:
    return -1 if "index" in key or key == "face" else 0


def default_time_attr(data: Graph) -> str | None:
    """The name under which the graph's edges carry times, if it is one of PyG's usual two."""
    for store in edge_stores(data).values():
        edge_index = stored_edges(store)
        for key in ("edge_time", "time"):
            if edge_index is not None and key in store and len(store[key]) == edge_index.size(1):
                return key
    return None


class GraphView:
    """The checked edges of a graph, by edge type.

    Attributes:
        num_nodes: For each node type.
        sized: The node types whose number the graph states, rather than implies by its ids.
        links: For each edge type, with relations and, given ``time_attr``, times.
        node_time: For each node type that has ``time_attr``.
    """

    def __init__(self, data: Graph, time_attr: str | None = None) -> None:
        nodes, self.stores = node_stores(data), edge_stores(data)
        self.is_hetero = isinstance(data, HeteroData)
        edges = {key: stored_edges(store) for key, store in self.stores.items()}
        if all(edge_index is None for edge_index in edges.values()):
            raise ValueError("'data' has no 'edge_index' or 'adj_t'")
        self.num_nodes: dict[str, int] = {
            key: store.num_nodes or 0 for key, store in nodes.items() if _is_sized(store)
        }
        self.sized = set(self.num_nodes)
        self.num_nodes = {
            kind: self.num_nodes[kind]
            if kind in self.sized
            else _count_nodes(kind, self.stores, edges)
            for kind in dict.fromkeys((*nodes, *(end for key in edges for end in key[::2])))
        }

        self.links: dict[EdgeType, Links] = {}
        for key, store in self.stores.items():
            edge_index = torch.empty(2, 0, dtype=torch.long) if edges[key] is None else edges[key]
            edge_index = check_edges("edge_index", edge_index, self.size(key))
            count, edge_type, time = edge_index.size(1), store.get("edge_type"), None
            if edge_type is not None:
                edge_type = check_ids("edge_type", edge_type, length=count)
            if time_attr in store and self.level(store, time_attr, key, count) == "edge":
                time = check_times(time_attr, store[time_attr], count)
            self.links[key] = Links(edge_index, edge_type, time)

        self.node_time: dict[str, Tensor] = {}
        if time_attr is not None and not self.has_edge_time:
            self.node_time = {
                key: check_times(time_attr, store[time_attr], self.num_nodes[key])
                for key, store in nodes.items()
                if time_attr in store
            }
            if not self.node_time:
                raise ValueError(f"'time_attr' is {time_attr!r}, which no edge or node store has")

    @property
    def has_edge_time(self) -> bool:
        return any(links.time is not None for links in self.links.values())

    def size(self, key: EdgeType) -> tuple[int, int]:
        return self.num_nodes[key[0]], self.num_nodes[key[2]]

    def level(self, store: Store, name: Any, key: EdgeType, num_edges: int) -> str:
        num_nodes = None if self.is_hetero else self.num_nodes[key[0]]
        return attribute_level(store, name, num_nodes, num_edges)

    def edge_attributes(self, key: EdgeType) -> list[str]:
        store, count = self.stores[key], len(self.links[key])
        return [name for name in store if self.level(store, name, key, count) == "edge"]

    @property
    def offsets(self) -> dict[str, int]:
        """Where each node type starts, when all nodes are numbered in one sequence."""
        return dict(
            zip(self.num_nodes, accumulate(self.num_nodes.values(), initial=0), strict=False)
        )

    def flatten(self, key: EdgeType, links: Links, sign: int = 1) -> Links:
        """``links`` of type ``key`` in that one sequence or, with a ``sign`` of -1, back."""
        if not self.is_hetero:
            return links
        shift = links.edge_index.new_tensor([[self.offsets[key[0]]], [self.offsets[key[2]]]])
        return replace(links, edge_index=links.edge_index + sign * shift)

    def require_edges(self) -> None:
        if not any(map(len, self.links.values())):
            raise ValueError("'data' is an empty graph: 'edge_index' holds no edges")


def check_times(name: Any, value: Any, length: int) -> Tensor:
    time = torch.as_tensor(value)
    if time.shape != (length,):
        raise ValueError(f"'{name}' must hold {length} times, got shape {list(time.shape)}")
    if time.is_floating_point() and bool(time.isnan().any()):
        raise ValueError(f"'{name}' holds a NaN time")
    return time


def _is_sized(store: Store) -> bool:
    return any(key in store for key in ("num_nodes", "x", "pos", "n_id", "batch", "adj_t", "feat"))


def _count_nodes(kind: str, stores: dict[EdgeType, Store], edges: dict[EdgeType, Any]) -> int:
    """One more than the largest id, labels included: a held-out edge may be a node's only one."""
    count = 0
    for key, store in stores.items():
        labelled = [store[name] for name in store if name.endswith("edge_label_index")]
        for pairs in (edges[key], *labelled):
            if pairs is not None and pairs.numel() and pairs.dim() == 2 and len(pairs) == 2:
                count = max(
                    [count, *(int(pairs[i].max()) + 1 for i in (0, 1) if key[2 * i] == kind)]
                )
    return count
