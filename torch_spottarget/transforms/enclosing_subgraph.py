"""SEAL's subgraph extraction, as a transform."""

from dataclasses import replace
from typing import Any

import torch
from torch_geometric.data import Data
from torch_geometric.data.datapipes import functional_transform
from torch_geometric.transforms import BaseTransform

from torch_spottarget.graph.cache import LastGraph
from torch_spottarget.graph.checks import check_count
from torch_spottarget.graph.labels import has_labels, labelled_pairs
from torch_spottarget.graph.links import Links
from torch_spottarget.graph.stores import (
    Graph,
    GraphView,
    default_time_attr,
    find_edge_type,
    node_stores,
)
from torch_spottarget.ops.enclosing import Enclosures


@functional_transform("enclosing_subgraph")
class EnclosingSubgraph(BaseTransform):
    """Turns a graph and its labelled pairs into one batch of their enclosing subgraphs.

    Nothing is stored, so call it on each mini-batch of pairs; the graph's index is reused. Edges
    count as undirected. With ``edge_label_time``, a pair sees only the edges before its time.

    The result has ``n_id``, the double-radius labels ``z``, ``edge_index``, ``batch``, the pairs
    as a local ``edge_label_index``, ``edge_label`` and ``x``. A heterogeneous graph also gives
    ``node_type``; its ``x`` has a block of columns for each type.

    Args:
        num_hops: The radius around the pair.
        max_nodes_per_hop: A larger hop is cut to a random subset of this size. ``None``: no cap.
        hide_target: ``False`` leaves a pair's own edge in its subgraph, to show what that does.
        edge_type: The type of the pairs, where several types have labels.
        time_attr: The edges' times. Defaults to ``edge_time`` or ``time``.
        seed: Picks the subsets.
        device: Where the batch goes. Defaults to the device of the edges.

    Example:
        >>> batch = EnclosingSubgraph(2)(Data(edge_index=edges, edge_label_index=pairs[:, :256]))
        >>> logits = seal(batch)
    """

    def __init__(
        self,
        num_hops: int = 1,
        *,
        max_nodes_per_hop: int | None = 256,
        hide_target: bool = True,
        edge_type: Any = None,
        time_attr: str | None = None,
        seed: int = 0,
        device: torch.device | str | None = None,
    ) -> None:
        check_count("num_hops", num_hops)
        if max_nodes_per_hop is not None:
            check_count("max_nodes_per_hop", max_nodes_per_hop)
        self.num_hops, self.max_nodes_per_hop = num_hops, max_nodes_per_hop
        self.hide_target, self.edge_type, self.time_attr = hide_target, edge_type, time_attr
        self.seed, self.device = seed, device
        self._index: LastGraph[Enclosures] = LastGraph()

    def forward(self, data: Graph) -> Data:
        timed = any("edge_label_time" in store for store in data.stores)
        view = GraphView(data, self.time_attr or (default_time_attr(data) if timed else None))
        keys = [key for key, store in view.stores.items() if has_labels(store)]
        if self.edge_type is not None:
            keys = [find_edge_type("edge_type", self.edge_type, keys)]
        if len(keys) != 1:
            raise ValueError(
                "'data' needs one 'edge_label_index'; of several, name the 'edge_type'"
            )
        pairs, label = labelled_pairs(view.stores[keys[0]], view.size(keys[0]))
        parts = [
            replace(view.flatten(key, links), edge_type=None) for key, links in view.links.items()
        ]
        links, num_nodes = Links.cat(parts), sum(view.num_nodes.values())
        if timed and links.time is None:
            raise ValueError("the labels have times, so all edges need them, under 'time_attr'")

        key = links.edge_index, links.time, num_nodes
        index = self._index.get(lambda: Enclosures(links, num_nodes), *key)
        options = self.num_hops, self.max_nodes_per_hop, self.hide_target, self.seed
        out = index(view.flatten(keys[0], pairs), *options)
        out.edge_label = label
        self._add_features(out, data, view)
        return out.to(self.device or links.edge_index.device)

    def _add_features(self, out: Data, data: Graph, view: GraphView) -> None:
        if not view.is_hetero:
            out.x = None if data.x is None else data.x[out.n_id]
            return
        starts = torch.tensor(list(view.offsets.values()))
        out.node_type = torch.searchsorted(starts, out.n_id, right=True) - 1
        out.n_id = out.n_id - starts[out.node_type]
        blocks = []
        for kind, store in enumerate(node_stores(data).values()):
            if "x" in store:
                blocks.append(store.x.new_zeros(out.num_nodes, store.x.size(1)))
                blocks[-1][out.node_type == kind] = store.x[out.n_id[out.node_type == kind]]
        out.x = torch.cat(blocks, 1) if blocks else None

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_hops={self.num_hops})"
