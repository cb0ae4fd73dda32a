"""A split into training, validation and test that leaks no edge and loses none."""

import copy
import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data.datapipes import functional_transform
from torch_geometric.transforms import BaseTransform

from torch_spottarget.graph.adjacency import Adjacency
from torch_spottarget.graph.checks import check_choice
from torch_spottarget.graph.labels import write_labels
from torch_spottarget.graph.links import Links, matches
from torch_spottarget.graph.stores import (
    EdgeType,
    Graph,
    GraphView,
    default_time_attr,
    edge_stores,
    find_edge_type,
    listed,
    moved,
    node_stores,
)
from torch_spottarget.leakage.held_out import leaking_edges, without
from torch_spottarget.leakage.negatives import KINDS, Negatives
from torch_spottarget.leakage.reverses import Reverses
from torch_spottarget.leakage.splits import assign, check_shares, distinct


@functional_transform("link_split")
class LinkSplit(BaseTransform):
    """Splits a graph's links, and returns ``train, val, test``.

    A link is a pair with its copies and its reverse, or a triple with its generated inverse, and
    it is labelled once. Edges with times are split by time. Each result has its message graph,
    ``edge_label_index`` and ``edge_label``, and ``edge_label_type`` or ``edge_label_time`` if the
    graph has relations or times. ``val`` and ``test`` get negatives, labelled 0, that are no edges
    and that they do not share. Edges that have an ``edge_label`` keep it, and get no negatives.

    Args:
        num_val: A share of the links, or a count.
        num_test: Likewise.
        keep_val: Puts the validation edges into the test graph.
        negatives: ``"uniform"``, ``"degree"`` (matched to the positives' degrees) or ``"hard"``.
        neg_sampling_ratio: Negatives for each held-out link.
        exclude_reverse: ``False`` for a directed graph, where a reverse is another link.
        edge_type: In a heterogeneous graph, the type or types to split. Defaults to all.
        rev_edge_types: Their reverse types. Found if not given.
        num_relations: ``R``, if a typed graph holds inverses under ``r + R``. They are then not
            labelled. Inverses that are only found are labelled, in their triple's split.
        time_attr: The edges' times. Defaults to ``edge_time`` or ``time``.
        seed: Makes the split independent of torch's global generator.
        device: Where the splits go. By default they stay where the data is.

    Example:
        >>> train, val, test = LinkSplit(num_val=0.05, num_test=0.1, seed=0)(data)
    """

    def __init__(
        self,
        num_val: float = 0.05,
        num_test: float = 0.1,
        *,
        keep_val: bool = False,
        negatives: str = "uniform",
        neg_sampling_ratio: float = 1.0,
        exclude_reverse: bool = True,
        edge_type: Any = None,
        rev_edge_types: Any = None,
        num_relations: int | None = None,
        time_attr: str | None = None,
        seed: int | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        check_shares(num_val=num_val, num_test=num_test)
        check_choice("negatives", negatives, KINDS)
        if not neg_sampling_ratio >= 0:
            raise ValueError(f"'neg_sampling_ratio' must be at least 0, got {neg_sampling_ratio}")
        self.num_val, self.num_test, self.keep_val = num_val, num_test, keep_val
        self.negatives, self.neg_sampling_ratio = negatives, neg_sampling_ratio
        self.edge_type, self.num_relations = edge_type, num_relations
        self.time_attr, self.seed, self.device = time_attr, seed, device
        self._reverses = exclude_reverse, edge_type, rev_edge_types, num_relations

    def forward(self, data: Graph) -> tuple[Graph, Graph, Graph]:
        view = GraphView(data, self.time_attr or default_time_attr(data))
        view.require_edges()
        if view.node_time:
            raise ValueError("'time_attr' must name times of edges: a link needs a time of its own")
        for kind in set(view.num_nodes) - view.sized:
            (data[kind] if view.is_hetero else node_stores(data)[kind]).num_nodes = view.num_nodes[
                kind
            ]
        seed = int(torch.randint(2**62, ())) if self.seed is None else self.seed
        generator, reverses = (
            torch.Generator().manual_seed(seed),
            Reverses(view.links, *self._reverses),
        )

        chosen = {key: self._links(view, reverses, key) for key in self._keys(view, reverses)}
        links = {key: view.links[key][position].to("cpu") for key, position in chosen.items()}
        split = self._assign(view, links, generator)

        def message_graph(first_hidden: int) -> Graph:
            held_out = [(key, links[key][split[key] >= first_hidden]) for key in links]
            return without(data, view, leaking_edges(view.links, held_out, reverses))

        train = message_graph(1)
        out = train, copy.copy(train), message_graph(2) if self.keep_val else copy.copy(train)
        for key in links:
            pairs, part, position = self._with_inverses(
                view, reverses, key, chosen[key], split[key]
            )
            label = torch.ones(len(pairs))
            if "edge_label" in view.edge_attributes(key):
                label = view.stores[key].edge_label[position]
            elif self.neg_sampling_ratio:
                pairs, part = self._add_negatives(
                    view, train, reverses, key, pairs, part, generator
                )
                label = torch.cat([label, torch.zeros(len(pairs) - len(label))])
            device = view.links[key].edge_index.device
            for i, graph in enumerate(out):
                write_labels(
                    edge_stores(graph)[key],
                    pairs[part == i].to(device),
                    label[part == i].to(device),
                )
        train, val, test = (moved(graph, self.device) for graph in out)
        return train, val, test

    def _keys(self, view: GraphView, reverses: Reverses) -> list[EdgeType]:
        named = [find_edge_type("edge_type", key, view.links) for key in listed(self.edge_type)]
        every = sorted(
            (k for k in view.links if len(view.links[k])), key=lambda k: k[1][:4] == "rev_"
        )
        keys: list[EdgeType] = []
        for key in named or every:
            if key not in keys and reverses.types.get(key) not in keys:
                keys.append(key)
        return keys

    def _links(self, view: GraphView, reverses: Reverses, key: EdgeType) -> Tensor:
        """The position of one edge for each link; of a triple and its inverse, the triple."""
        links = view.links[key].to("cpu")
        order = (
            torch.arange(len(links))
            if links.edge_type is None
            else links.edge_type.argsort(stable=True)
        )
        other, reverse = reverses.reverse(key, links[order])
        return order[distinct(links[order], reverse if other == key else None)].sort().values

    def _assign(
        self, view: GraphView, links: dict[EdgeType, Links], generator: torch.Generator
    ) -> dict[EdgeType, Tensor]:
        """Types without times are split one by one. Those with times share their two moments."""
        timed = [key for key in links if links[key].time is not None]
        out: dict[EdgeType, Tensor] = {}
        for keys in [[key] for key in links if key not in timed] + ([timed] if timed else []):
            joined = Links.cat([view.flatten(key, links[key]) for key in keys])
            parts = assign(joined, self.num_val, self.num_test, generator)
            out |= dict(zip(keys, parts.split([len(links[key]) for key in keys]), strict=True))
        return out

    def _with_inverses(
        self, view: GraphView, reverses: Reverses, key: EdgeType, position: Tensor, part: Tensor
    ) -> tuple[Links, Tensor, Tensor]:
        """The labelled pairs, their splits and their positions among the edges.

        A relation that mirrors another may be a real one, so its triples are labelled too.
        """
        edges = view.links[key].to("cpu")
        pairs = edges[position]
        other, reverse = reverses.reverse(key, pairs)
        if other != key or reverse.edge_type is None or self.num_relations is not None:
            return pairs, part, position
        mirrored = torch.as_tensor(reverse.edge_type != pairs.edge_type)
        position = torch.cat([position, position[mirrored]])
        return Links.cat([pairs, reverse[mirrored]]), torch.cat([part, part[mirrored]]), position

    def _add_negatives(
        self,
        view: GraphView,
        train: Graph,
        reverses: Reverses,
        key: EdgeType,
        pairs: Links,
        part: Tensor,
        generator: torch.Generator,
    ) -> tuple[Links, Tensor]:
        edges, start = view.links[key].to("cpu"), view.offsets
        other = reverses.reverse(key, edges[:0])[0]
        known = [edges]
        if other not in (None, key):
            known.append(replace(view.links[other].to("cpu").flip(), edge_type=None))
        known = known[:1] if edges.edge_type is not None else known
        undirected = other == key and edges.edge_type is None
        sides = [range(start[kind], start[kind] + view.num_nodes[kind]) for kind in key[::2]]
        sampler = Negatives(view.flatten(key, Links.cat(known)), sides[0], sides[1], undirected)

        graph = None
        if self.negatives != "uniform":
            kept = [
                view.flatten(k, links).edge_index for k, links in GraphView(train).links.items()
            ]
            graph = Adjacency.both_ways(torch.cat(kept, 1), sum(view.num_nodes.values())).simple()
        held = [(part == i).nonzero().view(-1) for i in (1, 2)]
        source = torch.cat(
            [
                rows[
                    torch.arange(math.ceil(len(rows) * self.neg_sampling_ratio)) % max(len(rows), 1)
                ]
                for rows in held
            ]
        )
        drawn = sampler.draw(view.flatten(key, pairs[source]), generator, self.negatives, graph)
        if len(drawn) < len(source):  # Too few exist: share them out.
            source = source[torch.linspace(0, len(source) - 1, len(drawn)).long()]
        drawn = replace(view.flatten(key, drawn, -1), owner=None, time=pairs[source].time)
        if undirected and bool(
            matches(Links(edges.edge_index.flip(0)), Links(edges.edge_index)).all()
        ):
            pairs, drawn = pairs.sort_ends(), drawn.sort_ends()  # So that order tells nothing.
        return Links.cat([pairs, drawn]), torch.cat([part, part[source]])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(num_val={self.num_val}, num_test={self.num_test})"
