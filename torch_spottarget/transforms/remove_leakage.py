"""The inference rule of SpotTarget, as a transform."""

from typing import Any

import torch
from torch_geometric.data.datapipes import functional_transform
from torch_geometric.transforms import BaseTransform

from torch_spottarget.graph.stores import Graph, GraphView, default_time_attr, edge_stores, moved
from torch_spottarget.leakage.held_out import check_held_out, leaking_edges, read_held_out, without
from torch_spottarget.leakage.reverses import Reverses


@functional_transform("remove_leakage")
class RemoveLeakage(BaseTransform):
    """Removes held-out edges from a message graph, with their copies and reverses.

    Where they have times, earlier copies are history and stay, and every edge from the first
    held-out time on goes.

    Args:
        test: ``[2, n]`` pairs, ``[3, n]`` triples, a dictionary of either by edge type, or a split.
            With neither ``test`` nor ``val``, the data's own positives are removed.
        val: Likewise.
        keep_val: Leaves the validation edges in the graph.
        exclude_reverse: Whether an edge takes its reverse with it.
        edge_type: In a heterogeneous graph, the type of plain tensors.
        rev_edge_types: Its reverse type, or a dictionary of them. Found if not given.
        num_relations: ``R``, if a typed graph holds inverses under ``r + R``. Found if not given.
        time_attr: The edges' times. Defaults to ``edge_time`` or ``time``.
        device: Where the result goes. By default it stays where the data is.

    Example:
        >>> test = RemoveLeakage(test, val)(test)
    """

    def __init__(
        self,
        test: Any = None,
        val: Any = None,
        *,
        keep_val: bool = False,
        exclude_reverse: bool = True,
        edge_type: Any = None,
        rev_edge_types: Any = None,
        num_relations: int | None = None,
        time_attr: str | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        self.test, self.val, self.keep_val = test, val, keep_val
        self.edge_type, self.time_attr, self.device = edge_type, time_attr, device
        self._reverses = exclude_reverse, edge_type, rev_edge_types, num_relations

    def forward(self, data: Graph) -> Graph:
        given = {"test": self.test, "val": None if self.keep_val else self.val}
        if self.test is None and self.val is None:
            given = {"data": data}
        known = edge_stores(data)
        read = {name: read_held_out(name, v, known, self.edge_type) for name, v in given.items()}
        timed = any(links.time is not None for part in read.values() for _, links in part)
        view = GraphView(data, self.time_attr or (default_time_attr(data) if timed else None))
        held_out = [out for name, part in read.items() for out in check_held_out(name, part, view)]
        reverses = Reverses(view.links, *self._reverses, held_out=held_out)
        return moved(
            without(data, view, leaking_edges(view.links, held_out, reverses)), self.device
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(keep_val={self.keep_val})"
