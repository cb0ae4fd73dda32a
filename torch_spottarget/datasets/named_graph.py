"""The graph that the estimators take."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from torch_spottarget.datasets.vocabulary import Vocabulary
from torch_spottarget.graph.checks import check_edges, check_ids
from torch_spottarget.graph.links import Links
from torch_spottarget.graph.stores import EDGE
from torch_spottarget.leakage.reverses import Reverses

MAX_RELATIONS = 4096  # The reasoner keeps tables of relations by relations.


@dataclass(repr=False)
class NamedGraph:
    """Links between named nodes, as :func:`~torch_spottarget.read_graph` returns them.

    Attributes:
        nodes: The name of each node id.
        splits: The links under ``"train"`` and, if the data came split, ``"val"`` and ``"test"``.
        relations: The name of each relation id, in a knowledge graph.
        num_sources: In a bipartite graph, the ids below this are sources and the rest targets.
        directed: Whether ``(a, b)`` and ``(b, a)`` are different links.
        x: ``[N, F]`` node features.
        negatives: The fixed negatives of ``"val"`` and ``"test"``.
        rivals: For a split that ranks each link against negatives of its own, ``[sides, n, K]``:
            false targets and then, if there are two sides, false sources.
        notes: What was skipped, merged or repaired on the way here.
    """

    nodes: list[str]
    splits: dict[str, Links]
    relations: list[str] | None = None
    num_sources: int | None = None
    directed: bool = False
    x: Tensor | None = None
    negatives: dict[str, Links] = field(default_factory=dict)
    rivals: dict[str, Tensor] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not len(self.splits.get("train", ())):
            raise ValueError("the graph is empty: it has no links to train on")
        if len(self.relations or ()) > MAX_RELATIONS:
            raise ValueError(
                f"the relation column has {len(self.relations or ()):,} different values, and the "
                f"limit is {MAX_RELATIONS:,}: check 'relation_column'"
            )
        for links in (*self.splits.values(), *self.negatives.values()):
            check_edges("edge_index", links.edge_index, len(self.nodes))
            if self.relations is not None:
                check_ids("edge_type", links.edge_type, len(self.relations), len(links))
        for name, rivals in self.rivals.items():
            fits = rivals.dim() == 3 and rivals.size(1) == len(self.splits.get(name, ()))
            if not (fits and 0 <= rivals.min() <= rivals.max() < len(self.nodes)):
                raise ValueError(f"'rivals' must hold node ids for each link of the {name} split")
        if self.x is not None and (self.x.dim() != 2 or len(self.x) != len(self.nodes)):
            raise ValueError(
                f"'x' must have shape [{len(self.nodes)}, F], got {list(self.x.shape)}"
            )
        if self.x is not None and not bool(self.x.isfinite().all()):
            raise ValueError("'x' holds a NaN or an infinite value")

    @property
    def num_nodes(self) -> int:
        return len(self.nodes)

    @property
    def sides(self) -> tuple[range, range]:
        """The ids at which a link may start, and those at which it may end."""
        if self.num_sources is None:
            return range(self.num_nodes), range(self.num_nodes)
        return range(self.num_sources), range(self.num_sources, self.num_nodes)

    @property
    def undirected(self) -> bool:
        """Whether a link may be written either way round."""
        return not self.directed and self.relations is None and self.num_sources is None

    @cached_property
    def vocabularies(self) -> tuple[Vocabulary, Vocabulary]:
        """The names of sources and of targets."""
        if self.num_sources is None:
            return (Vocabulary(self.nodes, "node"),) * 2
        cut = self.num_sources
        return Vocabulary(self.nodes[:cut], "source"), Vocabulary(self.nodes[cut:], "target", cut)

    def links(self, *splits: str) -> Links:
        """The links of the given splits that exist; of all, if none is given."""
        return Links.cat(
            [self.splits[name] for name in splits or self.splits if name in self.splits]
        )

    def rival_links(self, split: str, part: slice = slice(None)) -> Links:
        """The ``rivals`` of some of a split's links, by side, then by link."""
        links, rivals, out = self.splits[split][part], self.rivals[split][:, part], []
        for side, others in zip((1, 0), rivals, strict=False):
            out.append(links[torch.arange(len(links)).repeat_interleave(rivals.size(2))])
            out[-1].edge_index[side] = others.flatten()
        return Links.cat(out)

    def reverses(self) -> Reverses:
        return Reverses({EDGE: None}, exclude_reverse=self.undirected)

    def degree(self, links: Links) -> Tensor:
        return torch.bincount(links.edge_index.flatten(), minlength=self.num_nodes)

    def columns(self, links: Links) -> dict[str, list[Any]]:
        """``links`` by name: ``source``, ``relation`` if any, ``target``."""
        source, target = ([self.nodes[i] for i in end] for end in links.edge_index.tolist())
        if self.relations is None or links.edge_type is None:
            return {"source": source, "target": target}
        relation = [self.relations[i] for i in links.edge_type.tolist()]
        return {"source": source, "relation": relation, "target": target}

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}={len(links):,}" for name, links in self.splits.items())
        relations = "" if self.relations is None else f", relations={len(self.relations):,}"
        return f"{type(self).__name__}(nodes={self.num_nodes:,}{relations}, {sizes})"
