"""Applying the exclusion rule to a batch that has already been sampled."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.jit import Array, ids, kernel
from torch_spottarget.graph.links import Links, at_or_after, matches, select
from torch_spottarget.graph.stores import EDGE, EdgeType
from torch_spottarget.leakage.exclusion import Exclusion
from torch_spottarget.leakage.held_out import leaking_edges

BIDIRECTIONAL = (
    "with subgraph_type='bidirectional', PyG merges edges of different types or times before a "
    "hook or a transform runs: use SpotTargetLoader, which hides the targets first"
)


@dataclass
class SampledBatch:
    """A mini-batch in local ids, or a whole graph.

    Attributes:
        node: For each node type, the global ids; or nothing, where the ids are global already.
        edges: For each edge type, with the relations and times that are known.
        key: The type of the labelled pairs.
        pairs: The labelled pairs, then the negatives that the loader drew.
        input_id: ``[P]``. The first ``P`` pairs are the labelled ones.
        disjoint: Whether each end of each pair has a tree of its own.
    """

    node: dict[str, Tensor]
    edges: dict[EdgeType, Links]
    key: EdgeType
    pairs: Links
    input_id: Tensor
    disjoint: bool = False

    def to_global(self, key: EdgeType, links: Links) -> Links:
        if not self.node or not len(links):
            return links
        ends = zip(key[::2], links.edge_index, strict=True)
        edge_index = torch.stack([select(self.node[kind], end, 0).long() for kind, end in ends])
        return replace(links, edge_index=edge_index)


def triplet_pairs(source: Tensor, positive: Tensor, negative: Tensor, time: Tensor | None) -> Links:
    """The pairs of a triplet batch. A negative shares its source's tree, and so its owner."""
    target = torch.cat([positive[:, None], negative.view(len(source), -1)], 1).t()
    owner = torch.arange(len(source), device=source.device).repeat(len(target))
    edge_index = torch.stack([source[owner], target.flatten()])
    return Links(edge_index, None, None if time is None else time[owner], owner)


def refuse_flipped_targets(rule: Exclusion, batch: SampledBatch, lost_ids: bool) -> None:
    """Tells from a batch alone whether it is bidirectional in a way that can hide a target.

    Args:
        lost_ids: Whether some type's edges came without ids, as those from another type do.
    """
    if batch.key != EDGE and lost_ids:
        raise ValueError(BIDIRECTIONAL)
    edges = batch.edges[batch.key]
    one_way = not rule.reverses.exclude_reverse or edges.edge_type is not None
    if one_way and not bool(rule.is_edge(batch.key, batch.to_global(batch.key, edges)).all()):
        rule.require_flippable()


def edges_to_drop(rule: Exclusion, batch: SampledBatch) -> dict[EdgeType, Tensor]:
    """Marks the edges of ``batch`` that its targets must not see."""
    pairs, count = batch.pairs, len(batch.input_id)
    if pairs.owner is None:
        pairs = replace(pairs, owner=torch.arange(len(pairs), device=pairs.edge_index.device))
    targets = batch.to_global(batch.key, pairs[:count])
    if targets.edge_type is None:
        targets = rule.with_relations(batch.key, targets, batch.input_id)
    if batch.edges[batch.key].time is None:
        targets = replace(targets, time=None)
    hidden = rule.hidden(batch.key, targets)
    owner = _owners(batch, pairs) if batch.disjoint else {}

    out = {}
    for key, edges in batch.edges.items():
        drop = out[key] = edges.edge_index.new_zeros(len(edges), dtype=torch.bool)
        if batch.disjoint and len(edges):
            tree = select(owner[key[2]], edges.edge_index[1], 0)
            edges = replace(edges, owner=tree)
            if edges.time is not None and pairs.time is not None:
                drop |= at_or_after(edges.time, select(pairs.time, tree, 0))
                continue  # That includes every copy of the target that is not history.
        if key in hidden and len(hidden[key]):
            drop |= matches(batch.to_global(key, edges), hidden[key])
    if rule.banned:
        everything = {key: batch.to_global(key, edges) for key, edges in batch.edges.items()}
        for key, banned in leaking_edges(everything, rule.banned, rule.reverses).items():
            out[key] |= banned
    return out


def _owners(batch: SampledBatch, pairs: Links) -> dict[str, Tensor]:
    """Each node's labelled pair, found by walking down the trees.

    PyG's ``batch`` vector will not do: it merges a negative's trees with a positive's, and for a
    fractional number of negatives it parts a positive's two ends.
    """
    assert pairs.owner is not None
    owner = {kind: np.full(len(node), -1) for kind, node in batch.node.items()}
    for kind, end in zip(batch.key[::2], pairs.edge_index, strict=True):
        owner[kind][ids(end)] = ids(pairs.owner)
    steps = [
        (*map(ids, links.edge_index), owner[key[0]], owner[key[2]])
        for key, links in batch.edges.items()
        if len(links)
    ]
    while sum(_hand_down(*step) for step in steps):
        pass
    device = pairs.edge_index.device
    return {kind: torch.from_numpy(value).to(device) for kind, value in owner.items()}


@kernel
def _hand_down(child: Array, parent: Array, child_owner: Array, parent_owner: Array) -> int:
    changed = 0
    for e in range(len(child)):
        if child_owner[child[e]] < 0 <= parent_owner[parent[e]]:
            child_owner[child[e]] = parent_owner[parent[e]]
            changed += 1
    return changed
