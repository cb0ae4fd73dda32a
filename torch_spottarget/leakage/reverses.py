"""Where the reverse of an edge is stored, which is the usual way for a removed edge to stay."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

import torch
from torch import Tensor

from torch_spottarget.graph.checks import check_count
from torch_spottarget.graph.links import Links, count_copies, matches
from torch_spottarget.graph.stores import EdgeType, find_edge_type, listed


class Reverses:
    """Finds each edge type's reverse type and, in a typed graph, each relation's inverse.

    A reverse type is the one that the caller names; else ``rev_<relation>``; else the type with
    swapped ends that mirrors it best; else, between nodes of one type, the type itself.

    Args:
        links: The edges of each type, or ``None`` where they cannot be read.
        exclude_reverse: If ``False``, only generated inverses count as reverses.
        edge_type: One edge type or a list, to which ``rev_edge_types`` belong.
        rev_edge_types: As many reverse types, or a dictionary from type to reverse type.
        num_relations: ``R``, where a typed graph holds each triple's inverse under ``r + R``.
            Found from the graph if not given.
        held_out: Edges that may have left ``links`` while their reverses stayed.
    """

    def __init__(
        self,
        links: Mapping[EdgeType, Links | None],
        exclude_reverse: bool = True,
        edge_type: Any = None,
        rev_edge_types: Any = None,
        num_relations: int | None = None,
        held_out: Sequence[tuple[EdgeType, Links]] = (),
    ) -> None:
        if num_relations is not None:
            check_count("num_relations", num_relations)
        self._links, self.exclude_reverse, self._num_relations = (
            links,
            exclude_reverse,
            num_relations,
        )
        self._held_out = held_out
        self._told = rev_edge_types is not None
        self._named = self._read_names(edge_type, rev_edge_types)
        self._inverses: dict[EdgeType, Tensor | None] = {}

    def both(self, key: EdgeType, links: Links) -> dict[EdgeType, Links]:
        """``links`` of type ``key`` and their reverses, by the type that stores them."""
        other, reverse = self.reverse(key, links)
        if other is None:
            return {key: links}
        return {key: Links.cat([links, reverse])} if other == key else {key: links, other: reverse}

    def reverse(self, key: EdgeType, links: Links) -> tuple[EdgeType | None, Links]:
        """The type that stores the reverses of ``links``, if any, and those reverses."""
        other, own = self.types.get(key), self._links[key]
        if other != key or own is None or own.edge_type is None:
            return (other if self.exclude_reverse else None), links.flip()
        inverse = self.inverse(key)
        if inverse is None:
            return None, links
        if links.edge_type is None:
            return key, links.flip()
        known = links.edge_type < len(inverse)
        relation = inverse.to(known.device)[links.edge_type * known].where(known, links.edge_type)
        return key, replace(links.flip(), edge_type=relation)

    def inverse(self, key: EdgeType) -> Tensor | None:
        """The relation under which a typed graph stores each relation's generated inverses."""
        if key not in self._inverses:
            links, count = self._links[key], self._num_relations
            held = [part for other, part in self._held_out if other == key]
            self._inverses[key] = (
                torch.arange(2 * count).roll(count) if count else _generated_inverse(links, held)
            )
        return self._inverses[key]

    @cached_property
    def types(self) -> dict[EdgeType, EdgeType]:
        """Each edge type's reverse type, for those that have one."""
        out = {**self._named, **{other: key for key, other in self._named.items()}}
        for key in self._links:
            other = (key[2], f"rev_{key[1]}", key[0])
            if other in self._links and key not in out and other not in out:
                out[key], out[other] = other, key
        free = [key for key in self._links if key not in out]
        pairs = [(a, b) for a, b in combinations_with_replacement(free, 2) if a[::2] == b[::-2]]
        if any(a != b for a, b in pairs):
            scored = [(self._mirroring(a, b), a == b, a, b) for a, b in pairs]
            for share, _, a, b in sorted(scored, reverse=True):
                if share and a not in out and b not in out:
                    out[a], out[b] = b, a
        return {key: key for key in free if key[0] == key[2]} | out

    def _mirroring(self, a: EdgeType, b: EdgeType) -> float:
        """The share of the larger type that mirrors the smaller, or 0 if they are unrelated."""
        first, second = self._links[a], self._links[b]
        if first is None or second is None:
            if a == b or self._told:
                return 0
            raise ValueError(
                f"{b} may be the reverse of {a}, and a graph store's edges are not read to find "
                f"out: pass 'rev_edge_types' ({{}} if there are none)"
            )
        first, second = (
            Links.cat([links, *(part for other, part in self._held_out if other == key)])
            for key, links in ((a, first), (b, second))
        )
        small, large = sorted((first, second), key=len)
        shared = int(matches(Links(small.edge_index.flip(0)), Links(large.edge_index)).sum())
        # Unrelated relations between nodes of one type overlap by chance more easily.
        needed = len(large if a[0] == a[2] else small) / 2
        return shared / len(large) if shared > needed else 0

    def _read_names(self, edge_type: Any, rev_edge_types: Any) -> dict[EdgeType, EdgeType]:
        if isinstance(rev_edge_types, Mapping):
            edge_type, rev_edge_types = list(rev_edge_types), list(rev_edge_types.values())
        reverses = listed(rev_edge_types)
        keys = listed(edge_type) or [None] * len(reverses)
        if reverses and len(keys) != len(reverses):
            raise ValueError("'rev_edge_types' must hold one entry for each of 'edge_type'")
        out = {}
        for key, name in zip(keys, reverses, strict=False):
            if name is None:
                continue
            other = find_edge_type("rev_edge_types", name, self._links)
            fitting = [k for k in self._links if k[::2] == other[::-2]]
            if key is None and fitting:
                key = max(fitting, key=lambda k: (self._mirroring(k, other), k != other))
            key = key and find_edge_type("edge_type", key, self._links)
            if key not in fitting:
                raise ValueError(f"'rev_edge_types' holds {other}, whose ends do not reverse {key}")
            out[key] = other
        return out


def _generated_inverse(links: Links | None, held_out: list[Links]) -> Tensor | None:
    """Tries ``r + R`` and ``r`` itself: one must mirror every edge but loops and held-out pairs."""
    if links is None:
        return None
    skip = links.edge_index[0] == links.edge_index[1]
    for part in held_out:
        skip |= matches(Links(links.edge_index), Links.cat([part, part.flip()]))
    links = replace(links, time=None)[~skip]
    if links.edge_type is None or not len(links):
        return None
    used = links.edge_type.unique()
    offset = int(used[len(used) // 2] - used[0])
    same = torch.arange(max(2 * offset, int(used[-1]) + 1), device=used.device)
    shifted = torch.cat([same[: 2 * offset].roll(offset), same[2 * offset :]])
    for inverse in (shifted, same):
        mirrored = replace(links.flip(), edge_type=inverse[links.edge_type])
        # A few edges usually settle it, without sorting the whole graph.
        if bool(count_copies(mirrored[:64], links).all() and matches(mirrored, links).all()):
            return inverse
    return None
