"""Negative pairs that are true non-edges: uniform, degree-matched or hard."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from torch_spottarget.graph.adjacency import Adjacency
from torch_spottarget.graph.checks import check_choice
from torch_spottarget.graph.edge_set import EdgeSet, first_copies
from torch_spottarget.graph.holes import Masked
from torch_spottarget.graph.links import Links
from torch_spottarget.ops.heuristics import neighbor_scores
from torch_spottarget.ops.ppr import PPR

KINDS = ("uniform", "degree", "hard")
_ROUNDS = 24
_HARD_POOL = 256

# Given the positions of the positives that still lack a negative, and the round: [2, n] pairs.
Proposal = Callable[[Tensor, int], Tensor]


class Negatives:
    """Draws distinct pairs that are neither ``known`` edges nor loops.

    Args:
        known: Checked edges on CPU. In a typed graph a negative is a false triple.
        sources: The ids that a pair may start at.
        targets: The ids that it may end at.
        undirected: Whether a pair is the same as its reverse.
    """

    def __init__(self, known: Links, sources: range, targets: range, undirected: bool) -> None:
        self.sides, self.undirected = (sources, targets), undirected and sources == targets
        known = self._canonical(known)
        self._known = EdgeSet(known.edge_index, known.edge_type)

    def draw(
        self,
        positives: Links,
        generator: torch.Generator,
        kind: str = "uniform",
        graph: Adjacency | None = None,
    ) -> Links:
        """One negative for each positive, with its relation and time; ``owner`` says which.

        Where a kind runs out, uniform ones fill in. Where all run out, there are fewer.

        Args:
            kind: ``"uniform"``; ``"degree"``, whose ends have the degrees of the positive's; or
                ``"hard"``, which keeps one end and takes the other from those that resource
                allocation or PPR ranks highest.
            graph: The simple undirected training graph, for the last two.
        """
        check_choice("negatives", kind, KINDS)
        positives = replace(positives, owner=torch.arange(len(positives)))
        proposals = [self._uniform(positives, generator)]
        if kind != "uniform" and len(positives):
            assert graph is not None
            proposals.insert(0, getattr(self, f"_{kind}")(positives, generator, graph))
        found, waiting = positives[:0], torch.randperm(len(positives), generator=generator)
        for propose in proposals:
            for attempt in range(_ROUNDS):
                if len(waiting):
                    tried = replace(positives[waiting], edge_index=propose(waiting, attempt))
                    accepted = self._accept(found, tried)
                    found, waiting = Links.cat([found, tried[accepted]]), waiting[~accepted]
        if len(waiting):
            found = self._exhaust(found, positives[waiting], generator)
        if len(positives) and not len(found):
            raise ValueError("no negatives exist: every pair of nodes is an edge")
        assert found.owner is not None
        return found[found.owner.argsort()]

    def _canonical(self, links: Links) -> Links:
        return links.sort_ends() if self.undirected else links

    def _is_free(self, pairs: Links) -> Tensor:
        pairs = self._canonical(pairs)
        known = self._known.contains(pairs.edge_index, pairs.edge_type)
        return ~known & (pairs.edge_index[0] != pairs.edge_index[1])

    def _accept(self, found: Links, tried: Links) -> Tensor:
        both = self._canonical(Links.cat([found, tried]))
        first, _ = first_copies(both.edge_index, both.edge_type)
        is_new = torch.zeros(len(both), dtype=torch.bool).index_fill_(0, first, True)
        return is_new[len(found) :] & self._is_free(tried)

    def _exhaust(self, found: Links, waiting: Links, generator: torch.Generator) -> Links:
        """Lists the non-edges of a graph so dense that guessing fails."""
        grid = torch.cartesian_prod(
            *(torch.arange(side.start, side.stop) for side in self.sides)
        ).t()
        kinds = torch.zeros(len(waiting)) if waiting.edge_type is None else waiting.edge_type
        for kind in kinds.unique():
            group = waiting[kinds == kind]
            every = replace(group[torch.zeros(grid.size(1), dtype=torch.long)], edge_index=grid)
            free = grid[:, self._accept(found, every)]
            free = free[:, torch.randperm(free.size(1), generator=generator)[: len(group)]]
            found = Links.cat([found, replace(group[: free.size(1)], edge_index=free)])
        return found

    def _uniform(self, positives: Links, generator: torch.Generator) -> Proposal:
        return lambda waiting, _: torch.stack(
            [torch.randint(s.start, s.stop, waiting.shape, generator=generator) for s in self.sides]
        )

    def _degree(self, positives: Links, generator: torch.Generator, graph: Adjacency) -> Proposal:
        degree = torch.from_numpy(graph.degree)
        ranked = [degree[side.start : side.stop].sort(stable=True) for side in self.sides]

        def propose(waiting: Tensor, attempt: int) -> Tensor:
            out, slack = [], max(0, attempt - 4) ** 2  # A hub may be alone with its degree.
            for side, (values, order), end in zip(
                self.sides, ranked, positives.edge_index, strict=True
            ):
                wanted = degree[end[waiting]]
                low = (torch.searchsorted(values, wanted) - slack).clamp_(min=0)
                high = (torch.searchsorted(values, wanted, right=True) + slack).clamp_(
                    max=len(side)
                )
                step = torch.randint(2**62, waiting.shape, generator=generator) % (high - low)
                out.append(side.start + order[low + step])
            return torch.stack(out)

        return propose

    def _hard(self, positives: Links, generator: torch.Generator, graph: Adjacency) -> Proposal:
        kept_side = torch.arange(len(positives)) % 2
        anchor = positives.edge_index.gather(0, kept_side[None])[0]
        first, group = first_copies(torch.stack([anchor, kept_side]), positives.edge_type)
        ppr, pools = PPR(Masked.whole(graph), graph.num_rows), []
        for part in first.split(1024):
            near = ppr.topk(anchor[part], _HARD_POOL)[0]
            rows = part.repeat_interleave(_HARD_POOL)
            other = near.flatten().where(near.flatten() >= 0, anchor[rows])
            pairs = _join(anchor[rows], other, kept_side[rows])
            valid = self._is_free(replace(positives[rows], edge_index=pairs))
            for side, end in zip(self.sides, pairs, strict=True):
                valid &= (end >= side.start) & (end < side.stop)
            valid = valid.view_as(near)
            allocation = neighbor_scores(graph, pairs)[:, 2].view_as(near).where(valid, -1.0)
            by_allocation = allocation.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
            rank = torch.minimum(by_allocation, valid.cumsum(1) - 1).where(valid, _HARD_POOL)
            ordered = other.view_as(near).where(valid, anchor[part, None])
            pools.append(ordered.gather(1, rank.argsort(dim=1, stable=True)).int())
        pool, shared = torch.cat(pools), torch.bincount(group)
        # Positives that share an anchor take turns along its list.
        order = group.argsort(stable=True)
        turn = order.argsort() - (shared.cumsum(0) - shared)[group]

        def propose(waiting: Tensor, attempt: int) -> Tensor:
            place = (turn[waiting] + attempt * shared[group[waiting]]).clamp_(max=_HARD_POOL - 1)
            return _join(anchor[waiting], pool[group[waiting], place].long(), kept_side[waiting])

        return propose


def _join(anchor: Tensor, other: Tensor, anchor_side: Tensor) -> Tensor:
    pairs = torch.stack([anchor, other])
    return pairs.where(anchor_side == 0, pairs.flip(0))
