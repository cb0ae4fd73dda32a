"""The triples among each query's nodes, within an edge budget.

Every triple is looked for at its end of lower degree only, so the work follows the subgraph even
where it holds a hub.
"""

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.holes import Holes, holes_before
from torch_spottarget.graph.jit import Array, ids, kernel
from torch_spottarget.graph.links import argsort, select
from torch_spottarget.graph.triples import TripleIndex
from torch_spottarget.ops.devices import kernels

_SEARCHED_AT_ONCE = 1 << 22


class Inducer:
    """Cuts subgraphs out of ``facts``, on ``device``."""

    def __init__(self, facts: TripleIndex, device: torch.device) -> None:
        self.facts, self._on_host = facts, kernels(device) == "numba"
        graph = facts.oriented.adjacency

        def move(_: object) -> list[Tensor]:
            return [torch.as_tensor(part, device=device) for part in (*graph, facts.triples[1])]

        self._rowptr, self._col, self._edge_id, self._relation = facts.derive(device, move)
        self._hidden = torch.as_tensor(facts.oriented.holes.hidden, device=device)

    def __call__(
        self, n_id: Tensor, batch: Tensor, ptr: Tensor, score: Tensor, limit: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """``edge_index``, ``edge_type`` and ``e_id``, query by query, with inverses and loops.

        A query keeps its ``limit`` triples with the highest product of their ends' ``score``.
        """
        length = self._rowptr.index_select(0, n_id + 1) - self._rowptr.index_select(0, n_id)
        work = torch.cat([length.new_zeros(1), length.cumsum(0)])[ptr].tolist()
        bounds, parts, first = ptr.tolist(), [], 0
        for last in range(1, len(bounds)):  # So few at a time that memory follows the budget.
            if last == len(bounds) - 1 or work[last + 1] - work[first] > _SEARCHED_AT_ONCE:
                found = self._find(n_id, batch, bounds[first : last + 1], work[last] - work[first])
                parts.append(_strongest(found, batch, score, limit))
                first = last
        source, target, triple = torch.cat(parts, 1)

        graph, relation = batch.index_select(0, source), self._relation.index_select(0, triple)
        node, count = torch.arange(len(n_id), device=n_id.device), self.facts.num_relations
        place = 2 * torch.arange(len(graph), device=graph.device) + ptr.index_select(0, graph)
        after = torch.searchsorted(graph, torch.arange(1, len(ptr), device=graph.device))
        place = torch.cat([place, place + 1, node + 2 * after.index_select(0, batch)])
        out = place.new_empty(4, len(place))
        columns = (
            (source, target, node),
            (target, source, node),
            (relation, relation + count, torch.full_like(node, 2 * count)),
            (triple, triple, torch.full_like(node, -1)),
        )
        for row, pieces in zip(out, columns, strict=True):
            row.scatter_(0, place, torch.cat(pieces))
        return out[:2], out[2], out[3]

    def _find(self, n_id: Tensor, batch: Tensor, ptr: list[int], work: int) -> Tensor:
        """``[3, n]``: the local head and tail, and the id, of triples; by query, then by id."""
        if self._on_host:
            graph, out = self.facts.oriented, np.empty((3, work + 1), np.int64)
            with self.facts.slots() as slots:
                nodes = ids(n_id), np.array(ptr)
                used = _search(*graph.adjacency[:2], graph.holes, *nodes, slots, out)
            row, other, entry = torch.from_numpy(out[:, :used])
        else:
            row, other, entry = self._search(n_id, batch, ptr[0], ptr[-1], work)
        triple, total = self._edge_id.index_select(0, entry).long(), len(self._relation)
        backward = triple >= total
        swap, triple = (other - row) * backward, triple - total * backward
        order = argsort(batch.index_select(0, row) * total + triple)
        return select(torch.stack([row + swap, other - swap, triple]), order, 1)

    def _search(self, n_id: Tensor, batch: Tensor, low: int, high: int, work: int) -> Tensor:
        """:func:`_search` in torch's operators."""
        nodes, base = n_id[low:high], batch[low:high] * self.facts.num_nodes
        keys, position = (base + nodes).sort()
        begin, end = self._rowptr[nodes], self._rowptr[nodes + 1]
        row = torch.repeat_interleave(end - begin, output_size=work)
        entry = torch.arange(work, device=row.device) + (end - (end - begin).cumsum(0))[row]
        wanted = base[row] + self._col[entry]
        slot = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        kept = (keys[slot] == wanted) & ~torch.isin(entry, self._hidden)
        return torch.stack([row + low, position[slot] + low, entry])[:, kept]


def _strongest(found: Tensor, batch: Tensor, score: Tensor, limit: Tensor) -> Tensor:
    graph = batch.index_select(0, found[0])
    count = torch.bincount(graph, minlength=len(limit))
    if not bool((count > limit).any()):
        return found
    strength = (score[found[0]] * score[found[1]]).view(torch.int32)
    order = ((graph << 32) - strength).argsort(stable=True)
    rank = torch.arange(len(order), device=order.device) - (count.cumsum(0) - count)[graph]
    return found[
        :, torch.zeros_like(order, dtype=torch.bool).scatter_(0, order, rank < limit[graph])
    ]


@kernel
def _search(
    rowptr: Array, col: Array, holes: Holes, n_id: Array, ptr: Array, slots: Array, out: Array
) -> int:
    """Writes both local ends and the position of each entry that stays within its query's nodes."""
    used = 0
    for q in range(len(ptr) - 1):
        for i in range(ptr[q], ptr[q + 1]):
            slots[n_id[i]] = i + 1
        for i in range(ptr[q], ptr[q + 1]):
            first = last = used
            for e in range(rowptr[n_id[i]], rowptr[n_id[i] + 1]):  # No branch to mispredict.
                out[2, last] = e
                last += slots[col[e]] > 0
            hole = holes_before(holes, rowptr[n_id[i]]) if last > first else 0
            for slot in range(first, last):
                e = out[2, slot]
                while holes.position[hole] < e:
                    hole += 1
                out[0, used], out[1, used], out[2, used] = i, slots[col[e]] - 1, e
                used += holes.position[hole] != e
        for i in range(ptr[q], ptr[q + 1]):
            slots[n_id[i]] = 0
    return used
