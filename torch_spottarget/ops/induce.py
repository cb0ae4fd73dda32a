"""The triples among each query's nodes, within an edge budget.

Every triple is looked for at its end of lower degree only, so the work follows the subgraph even
where it holds a hub.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.holes import Holes, holes_before
from torch_spottarget.graph.jit import Array, ids, kernel
from torch_spottarget.graph.links import select, sort, true_positions
from torch_spottarget.graph.scratch import allocate
from torch_spottarget.graph.threads import num_parts, thread_map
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
        threads = num_parts(8 * work[-1]) if self._on_host else 1
        most = min(_SEARCHED_AT_ONCE, work[-1] // threads)
        for last in range(1, len(bounds)):  # So few at a time that memory follows the budget.
            middle = (work[last] + work[min(last + 1, len(bounds) - 1)]) / 2
            if last == len(bounds) - 1 or middle - work[first] > most:
                parts.append((bounds[first : last + 1], work[last] - work[first]))
                first = last

        def find(part: tuple[list[int], int]) -> Tensor:
            found = self._scan(n_id, *part) if self._on_host else self._search(n_id, batch, *part)
            return _strongest(found, batch, score, limit)

        found = thread_map(find, parts, threads)
        out = allocate(torch.long, n_id.device, 4, 2 * sum(f.size(1) for f in found) + len(n_id))
        if self._on_host:
            starts = np.cumsum(
                [0, *(2 * f.size(1) + p[-1] - p[0] for f, (p, _) in zip(found, parts, strict=True))]
            )
            fixed = ids(self._relation), self.facts.num_relations, out.numpy()
            thread_map(
                lambda i: _lay_out(ids(found[i]), np.array(parts[i][0]), starts[i], *fixed),
                range(len(parts)),
                threads,
            )
        else:
            self._lay_out(torch.cat(found, 1), batch, ptr, out)
        return out[:2], out[2], out[3]

    def _scan(self, n_id: Tensor, ptr: list[int], work: int) -> Tensor:
        """``[3, n]``: the local head and tail, and the id, of triples; by query, then by id."""
        graph, nodes = self.facts.oriented, (ids(n_id), np.array(ptr))
        with self.facts.slots() as slots:
            triple, ends = _scan(*graph.adjacency, graph.holes, *nodes, slots, work)
            for low, high in pairwise(ends.tolist()):
                triple[low:high].sort()
            return torch.from_numpy(_localize(ids(self.facts.triples), triple, ends, *nodes, slots))

    def _search(self, n_id: Tensor, batch: Tensor, ptr: list[int], work: int) -> Tensor:
        """:meth:`_scan` in torch's operators."""
        low, high, total = ptr[0], ptr[-1], len(self._relation)
        nodes, base = n_id[low:high], batch[low:high] * self.facts.num_nodes
        keys, position = (base + nodes).sort()
        begin, end = self._rowptr[nodes], self._rowptr[nodes + 1]
        row = torch.repeat_interleave(end - begin, output_size=work)
        entry = torch.arange(work, device=row.device) + (end - (end - begin).cumsum(0))[row]
        wanted = base[row] + self._col[entry]
        slot = torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)
        kept = (keys[slot] == wanted) & ~torch.isin(entry, self._hidden)
        found = torch.stack([row + low, position[slot] + low, self._edge_id[entry]])[:, kept]
        ends, triple = found[:2].where(found[2] < total, found[:2].flip(0)), found[2] % total
        return torch.cat([ends, triple[None]])[:, (batch[found[0]] * total + triple).argsort()]

    def _lay_out(self, found: Tensor, batch: Tensor, ptr: Tensor, out: Tensor) -> None:
        """:func:`_lay_out` in torch's operators."""
        source, target, triple = found
        graph, relation = batch[source], self._relation[triple]
        node, count = torch.arange(len(batch), device=batch.device), self.facts.num_relations
        place = 2 * torch.arange(len(graph), device=graph.device) + ptr[graph]
        after = torch.searchsorted(graph, torch.arange(1, len(ptr), device=graph.device))
        place = torch.cat([place, place + 1, node + 2 * after[batch]])
        columns = (
            (source, target, node),
            (target, source, node),
            (relation, relation + count, torch.full_like(node, 2 * count)),
            (triple, triple, torch.full_like(node, -1)),
        )
        for row, pieces in zip(out, columns, strict=True):
            row.scatter_(0, place, torch.cat(pieces))


def _strongest(found: Tensor, batch: Tensor, score: Tensor, limit: Tensor) -> Tensor:
    """Each query's ``limit`` strongest triples. Of equals, the first are kept."""
    graph = batch.index_select(0, found[0])
    start = torch.searchsorted(graph, torch.arange(len(limit) + 1, device=graph.device))
    if not bool((start.diff() > limit).any()):
        return found
    strength = score.index_select(0, found[0]).mul_(score.index_select(0, found[1]))
    key = (graph << 32).sub_(strength.view(torch.int32))
    ordered, end = sort(key), torch.minimum(start[1:], start[:-1] + limit)
    bar = ordered[end - 1]
    beyond = key.sub_(bar.index_select(0, graph))
    tied, kept = true_positions(beyond == 0), beyond < 0
    owner = graph[tied]
    rank = torch.arange(len(tied), device=tied.device) - torch.searchsorted(owner, owner)
    kept[tied] = rank < (end - torch.searchsorted(ordered, bar))[owner]
    return select(found, true_positions(kept), 1)


@kernel
def _number(n_id: Array, low: int, high: int, slots: Array, present: bool) -> None:
    for i in range(low, high):
        slots[n_id[i]] = (i + 1) * present


@kernel
def _scan(
    rowptr: Array,
    col: Array,
    edge_id: Array,
    holes: Holes,
    n_id: Array,
    ptr: Array,
    slots: Array,
    work: int,
) -> tuple[Array, Array]:
    """The ids of the triples that stay within each query's nodes, and where each query's end."""
    out, ends, used = np.empty(work + 1, np.uint32), np.zeros(len(ptr), np.int64), np.uint64(0)
    total = len(col)  # Each triple is there once.
    for q in range(len(ptr) - 1):
        _number(n_id, ptr[q], ptr[q + 1], slots, True)
        for i in range(ptr[q], ptr[q + 1]):
            low, end = rowptr[n_id[i]], rowptr[n_id[i] + 1]
            hole = holes_before(holes, low)
            while low < end:
                high = min(end, holes.position[hole])
                for e in range(np.uint64(low), np.uint64(high)):  # No branch to mispredict.
                    out[used] = e
                    used += np.uint64(slots[np.uint32(col[e])] > 0)
                low, hole = high + 1, hole + 1
        _number(n_id, ptr[q], ptr[q + 1], slots, False)
        ends[q + 1] = used
    for slot in range(used):
        out[slot] = edge_id[out[slot]] - total * (edge_id[out[slot]] >= total)
    return out, ends


@kernel
def _localize(
    triples: Array, triple: Array, ends: Array, n_id: Array, ptr: Array, slots: Array
) -> Array:
    out = np.empty((3, ends[-1]), np.int64)
    for q in range(len(ptr) - 1):
        _number(n_id, ptr[q], ptr[q + 1], slots, True)
        for i in range(np.uint64(ends[q]), np.uint64(ends[q + 1])):
            head, tail = np.uint64(triples[0, triple[i]]), np.uint64(triples[2, triple[i]])
            out[0, i], out[1, i], out[2, i] = slots[head] - 1, slots[tail] - 1, triple[i]
        _number(n_id, ptr[q], ptr[q + 1], slots, False)
    return out


@kernel
def _lay_out(found: Array, ptr: Array, used: int, relation: Array, count: int, out: Array) -> None:
    """For each query, writes each triple and its inverse, and then the loops."""
    i = 0
    for q in range(len(ptr) - 1):
        while i < found.shape[1] and found[0, i] < ptr[q + 1]:
            head, tail, triple = found[0, i], found[1, i], found[2, i]
            for source, target, kind in ((head, tail, 0), (tail, head, count)):
                out[0, used], out[1, used] = source, target
                out[2, used], out[3, used] = relation[triple] + kind, triple
                used += 1
            i += 1
        for node in range(ptr[q], ptr[q + 1]):
            out[0, used], out[1, used], out[2, used], out[3, used] = node, node, 2 * count, -1
            used += 1
