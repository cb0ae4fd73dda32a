"""A neighbour sampler that hides a batch's targets before it draws."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.sampler import (
    BaseSampler,
    EdgeSamplerInput,
    HeteroSamplerOutput,
    NegativeSampling,
    NumNeighbors,
    SamplerOutput,
)

from torch_spottarget.graph import rng
from torch_spottarget.graph.checks import check_choice, check_count
from torch_spottarget.graph.edge_set import first_copies
from torch_spottarget.graph.holes import Holes
from torch_spottarget.graph.jit import Array, ids
from torch_spottarget.graph.links import Links, joined
from torch_spottarget.graph.scratch import Scratch
from torch_spottarget.graph.stores import EDGE, NODE, EdgeType, Graph, GraphView
from torch_spottarget.leakage.exclusion import Exclusion
from torch_spottarget.loader.seeds import Seeds
from torch_spottarget.ops.neighbor_sampling import NOTHING, Neighbors, NodeTable

SUBGRAPH_TYPES = ("directional", "bidirectional", "induced")


class SpotTargetSampler(BaseSampler):
    """Samples neighbours for link prediction from the graph without the batch's low-degree targets.

    Hiding first means that a node whose target is hidden still gets its full fan-out, so a model
    cannot tell a positive by a missing neighbour. It needs no compiled extension of PyG.

    ``LinkNeighborLoader`` ignores its own sampling arguments when it is given a sampler: pass them
    here, or use :class:`SpotTargetLoader`.

    Args:
        data: The training graph.
        num_neighbors: The fan-out of each hop (-1: all), or such a list for each edge type.
        degree_threshold: A target is hidden when either end has an in-degree below this.
        replace: Draws with replacement.
        subgraph_type: ``"directional"``, ``"bidirectional"`` or ``"induced"``.
        disjoint: Gives each end of each pair a tree of its own. Implied by ``time_attr``.
        time_attr: Times of the edges, of which a pair sees those strictly before its own time; or
            of the nodes, of which it sees those up to its time.
        temporal_strategy: ``"uniform"``, or ``"last"`` for the most recent neighbours.
        weight_attr: Edge weights to draw by. An edge of weight 0 is not drawn.
        seed: Makes the draws independent of torch's global generator.
        **rule: ``exclude_reverse``, ``edge_type``, ``rev_edge_types``, ``num_relations``,
            ``degree`` and ``exclude``: see :class:`~torch_spottarget.leakage.exclusion.Exclusion`.

    Example:
        >>> sampler = SpotTargetSampler(train, [15, 10], degree_threshold=10)
        >>> loader = LinkNeighborLoader(train, [15, 10], neighbor_sampler=sampler, batch_size=512)
    """

    def __init__(
        self,
        data: Graph,
        num_neighbors: Any,
        degree_threshold: float = 10,
        *,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        time_attr: str | None = None,
        temporal_strategy: str = "uniform",
        weight_attr: str | None = None,
        seed: int | None = None,
        **rule: Any,
    ) -> None:
        self.subgraph_type = getattr(subgraph_type, "value", subgraph_type)
        check_choice("subgraph_type", self.subgraph_type, SUBGRAPH_TYPES)
        check_choice("temporal_strategy", temporal_strategy, ("uniform", "last"))
        self.latest = temporal_strategy == "last"
        if self.latest and (time_attr is None or weight_attr is not None):
            raise ValueError("temporal_strategy='last' needs 'time_attr', and no 'weight_attr'")
        self.graph = graph = GraphView(data, time_attr)
        graph.require_edges()
        self.rule = Exclusion(graph, degree_threshold, **rule)
        if self.subgraph_type == "bidirectional":
            self.rule.require_flippable()
        self.replace, self.time_attr = replace, time_attr
        self.disjoint = disjoint or time_attr is not None
        self.fanout = _fanouts(num_neighbors, graph)
        weights = _weights(graph, weight_attr)
        self._arrivals = {kind: tuple(t.cpu().sort()) for kind, t in graph.node_time.items()}
        self._neighbors = {
            key: Neighbors(
                links.to("cpu"),
                graph.size(key),
                ~self.rule.is_banned[key] if self.rule.is_banned else None,
                graph.node_time[key[0]].cpu() if key[0] in graph.node_time else None,
                weights.get(key),
            )
            for key, links in graph.links.items()
        }
        self._seed, self._calls, self._scratch = seed, 0, Scratch()

    @property
    def edge_permutation(self) -> None:
        """None: the output names edges by their positions in ``data``."""
        return None

    def sample_from_nodes(self, index: Any, **kwargs: Any) -> SamplerOutput:
        raise NotImplementedError("SpotTargetSampler samples around links: use a link loader")

    def sample_from_edges(
        self,
        inputs: EdgeSamplerInput,
        neg_sampling: NegativeSampling | None = None,
        relation: Tensor | None = None,
        generator: torch.Generator | None = None,
    ) -> SamplerOutput | HeteroSamplerOutput:
        """Samples around labelled pairs; in a typed graph, ``relation`` may say which they have."""
        if (inputs.time is None) != (self.time_attr is None):
            raise ValueError(
                "temporal sampling needs both 'edge_label_time' and this sampler's own 'time_attr'"
            )
        key, generator = inputs.input_type or EDGE, generator or self._generator()
        seeds = Seeds(inputs, key, self.graph.size(key), neg_sampling, self._arrivals, generator)
        targets = Links(
            seeds.pairs,
            relation,
            time=inputs.time if self._neighbors[key].is_timed else None,
            owner=torch.arange(seeds.count) if self.disjoint else None,
        )
        if relation is None and inputs.input_id is not None:
            targets = self.rule.with_relations(key, targets, inputs.input_id)
        hidden = self.rule.hidden(key, targets, self._neighbors[key].holds)
        banned = {other: self._neighbors[other].ban(links) for other, links in hidden.items()}

        with self._scratch.lend("slots", self._new_slots) as slots:
            growth = _Growth(self, seeds, banned, slots, generator)
            out = growth.run(key)
            for table in growth.tables.values():
                table.release()
        if self.subgraph_type == "bidirectional":
            _add_reverses(out, self.rule.reverses.types)
        if self.graph.is_hetero:
            return out
        fields = {name: getattr(out, name) for name in ("node", "row", "col", "edge", "batch")}
        fields |= {"num_sampled_nodes": out.num_sampled_nodes}
        fields |= {"num_sampled_edges": out.num_sampled_edges}
        single = {
            name: value and value.get(NODE, value.get(EDGE)) for name, value in fields.items()
        }
        return SamplerOutput(**single, metadata=out.metadata)

    def _new_slots(self) -> dict[str, Array]:
        sizes = {} if self.disjoint else self.graph.num_nodes
        return {kind: np.full(size, -1, np.int32) for kind, size in sizes.items()}

    def _generator(self) -> torch.Generator:
        if self._seed is None:
            return torch.default_generator  # A DataLoader seeds it anew in each worker.
        worker = torch.utils.data.get_worker_info()
        self._calls += 1
        return rng.generator(self._seed, self._calls, worker.seed if worker else 0)


class _Growth:
    """One batch, growing hop by hop from its seeds."""

    def __init__(
        self,
        sampler: SpotTargetSampler,
        seeds: Seeds,
        banned: dict[EdgeType, Holes | None],
        slots: dict[str, Array],
        generator: torch.Generator,
    ) -> None:
        self.sampler, self.seeds, self.banned, self.generator = sampler, seeds, banned, generator
        self.sizes = {kind: max(size, 1) for kind, size in sampler.graph.num_nodes.items()}
        self.tables = {kind: NodeTable(slots.get(kind)) for kind in self.sizes}
        self.owner = seeds.owners() if sampler.disjoint else NOTHING

    def run(self, key: EdgeType) -> HeteroSamplerOutput:
        sampler, tables, local, first_tree = self.sampler, self.tables, [], 0
        for kind, end in zip(key[::2], map(ids, self.seeds.ends), strict=True):
            if sampler.disjoint:
                end = end + np.arange(first_tree, first_tree + len(end)) * self.sizes[kind]
            local.append(torch.from_numpy(tables[kind].add(end)))
            first_tree += len(end)

        bounds = {kind: [0, len(table.keys)] for kind, table in tables.items()}
        hops: dict[EdgeType, list[tuple[Array, ...]]] = {other: [] for other in sampler.fanout}
        for hop in range(len(sampler.fanout[key])):
            for other, fanout in sampler.fanout.items():
                frontier = slice(*bounds[other[2]][-2:])
                hops[other].append(self._expand(other, frontier, fanout[hop], grow=True))
            for kind, table in tables.items():
                bounds[kind].append(len(table.keys))
        if sampler.subgraph_type == "induced":
            hops = {other: [self._expand(other, slice(0, None), -1, grow=False)] for other in hops}

        row, col, edge = (
            {k: joined([NOTHING, *(h[i] for h in hops[k])]) for k in hops} for i in range(3)
        )
        node = {kind: torch.from_numpy(table.keys) for kind, table in tables.items()}
        out = HeteroSamplerOutput(node, row, col, edge, metadata=self.seeds.metadata(*local))
        if sampler.disjoint:
            out.batch, pair = {}, self.owner % self.seeds.count
            for kind, table in tables.items():
                tree, n_id = self._split(kind, table.keys)
                node[kind], out.batch[kind] = torch.from_numpy(n_id), torch.from_numpy(pair[tree])
        if sampler.subgraph_type == "directional":
            out.num_sampled_nodes = {k: [b - a for a, b in pairwise(bounds[k])] for k in bounds}
            out.num_sampled_edges = {k: [len(hop[0]) for hop in hops[k]] for k in hops}
        return out

    def _split(self, kind: str, keys: Array) -> tuple[Array, Array]:
        tree = keys // self.sizes[kind]
        return tree, keys - tree * self.sizes[kind]

    def _expand(self, key: EdgeType, frontier: slice, count: int, grow: bool) -> tuple[Array, ...]:
        """The local sources, local targets and ids of edges drawn into the ``frontier``."""
        sampler, neighbors = self.sampler, self.sampler._neighbors[key]
        node, owner, cutoff = self.tables[key[2]].keys[frontier], NOTHING, None
        if not len(node) or not count:
            return NOTHING, NOTHING, NOTHING
        if sampler.disjoint:
            tree, node = self._split(key[2], node)
            owner = self.owner[tree]
            if self.seeds.time is not None:
                cutoff = self.seeds.time.index_select(0, torch.from_numpy(owner))
        # A target's ends are seeds, and without trees a node is expanded only once.
        exposed = sampler.disjoint or frontier.start == 0
        source, target, edge = neighbors.draw(
            node,
            count,
            int(torch.randint(2**62, (), generator=self.generator)),
            banned=self.banned.get(key) if exposed else None,
            owner=owner,
            cutoff=cutoff,
            replace=sampler.replace,
            latest=sampler.latest,
        )
        if sampler.disjoint:
            source += tree.take(target) * self.sizes[key[0]]
        target += frontier.start
        out = self.tables[key[0]].add(source, grow), target, edge
        return out if grow else tuple(part[out[0] >= 0] for part in out)


def _add_reverses(out: HeteroSamplerOutput, reverse: Mapping[EdgeType, EdgeType]) -> None:
    """Adds each edge's reverse to its reverse type, and merges copies."""
    edges = {key: torch.stack([out.row[key], out.col[key]]) for key in out.row}
    for key, other in reverse.items():
        both = torch.cat([edges[key], edges[other].flip(0)], 1)
        first, _ = first_copies(both)
        out.row[key], out.col[key] = both[:, first]
        # An edge that comes from another type has no attributes in this one.
        out.edge[key] = out.edge[key].repeat(2)[first] if other == key else None


def _fanouts(num_neighbors: Any, graph: GraphView) -> dict[EdgeType, list[int]]:
    if not isinstance(num_neighbors, NumNeighbors):
        num_neighbors = NumNeighbors(num_neighbors)
    keys = list(graph.links)
    out = num_neighbors.get_values(keys) if graph.is_hetero else {EDGE: num_neighbors.get_values()}
    for fanout in out.values():
        for count in fanout:
            check_count("num_neighbors", count, -1)
    return {key: [int(count) for count in out[key]] for key in keys}


def _weights(graph: GraphView, name: str | None) -> dict[EdgeType, Tensor]:
    out = {key: store[name] for key, store in graph.stores.items() if name in store}
    if name is not None and not out:
        raise ValueError(f"'weight_attr' is {name!r}, which no edge store has")
    for key, weight in out.items():
        valid = weight.shape == (len(graph.links[key]),) and weight.isfinite().all()
        if not valid or bool((weight < 0).any()):
            raise ValueError(
                "'weight_attr' must hold one finite weight of at least 0 for each edge"
            )
    return out
