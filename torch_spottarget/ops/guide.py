"""Where a query's answers are likely to lie, counted from the facts alone.

PPR knows the head but not the relation. Three hints add the relation:

- *affinity*: the share of a node's facts that answer the relation, plus a soft type: how often the
  nodes that answer its other relations answer this one too;
- *nearby votes*: the answers that the nodes near the head have for the relation, weighted by PPR;
- *peer votes*: the other answers of the nodes that share an answer with the head.
"""

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.holes import holes_before, visible
from torch_spottarget.graph.jit import Array, array, ids, inlined, kernel
from torch_spottarget.graph.triples import Rows, degree_of, group_of, group_size, inverse
from torch_spottarget.ops.candidates import Levels
from torch_spottarget.ops.top_k import kth_largest

NUM_HINTS = 3
# The facts that one query may read for each kind of vote. A group that does not fit is left out:
# its votes would be spread too thinly to count.
_VOTES = 1 << 15


class Guide:
    """The hints of the facts that ``levels`` was counted from."""

    def __init__(self, levels: Levels) -> None:
        self._levels, self._facts = levels, levels.facts
        size = 2 * self._facts.num_relations
        self._together = self._facts.tally(_co_occurrence, size, size + 1)

    def __call__(
        self, queries: Tensor, index: Tensor, score: Tensor, extra: int
    ) -> tuple[Tensor, Tensor]:
        """Describes the ``[Q, M]`` best nodes by PPR, and up to ``extra`` more that get votes.

        Returns:
            ``[Q, M + extra]`` nodes or -1, and ``[1 + NUM_HINTS, Q, M + extra]``: PPR and hints.
        """
        usual = np.stack([self._levels.frequent(r, extra) for r in queries[1].tolist()])
        with self._facts.slots() as slots:
            tables = self._facts.rows, self._together, slots
            nodes, values = _describe(*tables, ids(queries), ids(index), array(score), usual)
        return torch.from_numpy(nodes).to(index.device), torch.from_numpy(values).to(index.device)


def promise(values: Tensor, is_head: Tensor) -> Tensor:
    """``[Q, M]``: a rough chance that each node is the answer, from what :class:`Guide` gives."""
    ppr, affinity, nearby, peer = values
    suited = (ppr * (affinity + 1e-4)).masked_fill_(is_head, 0)
    return suited / (suited.sum(1, keepdim=True) + 1e-30) + 0.3 * (nearby + peer)


@kernel
def _co_occurrence(rows: Rows, nodes: Array, sign: int, out: Array) -> None:
    """Counts the nodes that two relations both leave and, in the last column, each one's facts."""
    own = np.empty(len(out) + 1, np.int32)
    for v in nodes:
        used, intact = 0, degree_of(rows, v)[1]
        for group in range(rows.ptr[v], rows.ptr[v + 1]):
            own[used], size = rows.relation[group], group_size(rows, group, intact)
            out[own[used], -1] += sign * size
            used += size > 0
        for i in range(used):
            for j in range(used):
                out[own[i], own[j]] += sign


@inlined
def _affinity(rows: Rows, node: int, relation: int, given: Array) -> tuple[int, int, float, int]:
    """A node's degree, its own answers for the relation, its affinity, and how often it answers."""
    degree, intact = degree_of(rows, node)
    back, own, answers, kinds, kin = inverse(rows, relation), 0, 0, 0, np.float32(0)
    for group in range(rows.ptr[node], rows.ptr[node + 1]):
        size, kind = group_size(rows, group, intact), np.uint32(rows.relation[np.uint32(group)])
        own, answers = own + size * (kind == relation), answers + size * (kind == back)
        kinds, kin = kinds + (size > 0), kin + given[kind] * np.float32(size > 0)
    return degree, own, answers / degree + kin / kinds if degree else 0.0, answers


@inlined
def _vote(
    rows: Rows,
    voter: int,
    relation: int,
    weight: float,
    left: int,
    slots: Array,
    met: Array,
    used: int,
    votes: Array,
) -> tuple[int, int]:
    """Shares ``weight`` among a node's answers, which it numbers in ``met`` from ``used`` on.

    Returns the number of answers, or 0 if they are more than are ``left``, and the new ``used``.
    """
    low, high = group_of(rows, voter, relation)
    size = visible(rows.holes, low, high) if high > low else 0
    if size == 0 or size > left:
        return 0, used
    hole, share = holes_before(rows.holes, low), np.float32(weight / size)
    for e in range(low, high):
        if e == rows.holes.position[hole]:
            hole += 1
            continue
        v = rows.answer[e]
        if slots[v] == 0:
            met[used], slots[v] = v, used + 1
            used += 1
        votes[slots[v] - 1] += share
    return size, used


@kernel
def _peers(
    rows: Rows, head: int, relation: int, slots: Array, met: Array, alike: Array
) -> tuple[int, int]:
    """Lists the nodes that share an answer with ``head``: their number, and that of its answers."""
    low, high = group_of(rows, head, relation)
    hole, left, used = holes_before(rows.holes, low), _VOTES, 0
    for e in range(low, high):
        if e == rows.holes.position[hole]:
            hole += 1
        elif left:
            back = inverse(rows, relation)
            size, used = _vote(rows, rows.answer[e], back, 1.0, left, slots, met, used, alike)
            left -= size
    for i in range(used):
        slots[met[i]] = 0
    return used, visible(rows.holes, low, high)


@kernel
def _describe(
    rows: Rows,
    together: Array,
    slots: Array,
    queries: Array,
    index: Array,
    score: Array,
    usual: Array,
) -> tuple[Array, Array]:
    pool, extra = index.shape[1], usual.shape[2]
    nodes = np.full((len(index), pool + extra), -1, np.int64)
    out = np.zeros((1 + NUM_HINTS, len(index), pool + extra), np.float32)
    room = min(len(slots), pool + extra + 2 * _VOTES)
    met, peers = np.empty(room, np.int64), np.empty(room, np.int64)
    alike, nearby = np.zeros(room, np.float32), np.zeros(room, np.float32)
    peer, strength = np.zeros(room, np.float32), np.zeros(room, np.float32)
    given = np.empty(len(together), np.float32)
    for q in range(len(index)):
        head, relation = queries[0, q], queries[1, q]
        back = inverse(rows, relation)
        num_peers, mine = _peers(rows, head, relation, slots, peers, alike)
        for r in range(len(given)):
            given[r] = together[back, r] / (together[r, r] + 1) * (r != back)
        near = 0
        while near < pool and index[q, near] >= 0:
            met[near], slots[index[q, near]] = index[q, near], near + 1
            near += 1

        # A node far from the head still casts a faint vote, so frequent answers always get some.
        total = 1e-3 * together[relation, relation] / len(slots)
        faint, used, left = total / max(together[relation, -1], 1), near, _VOTES
        for i in range(near):
            degree, votes, out[1, q, i], out[2, q, i] = _affinity(rows, met[i], relation, given)
            if votes and met[i] != head:
                weight = score[q, i] / degree
                size, used = _vote(rows, met[i], relation, weight, left, slots, met, used, nearby)
                total, left = total + weight * (size > 0), left - size
        left = _VOTES
        for i in range(num_peers):
            if peers[i] != head:
                weight = alike[i] / mine
                size, used = _vote(rows, peers[i], relation, weight, left, slots, met, used, peer)
                left -= size
        scale = 1 / total if total else 0.0

        for i in range(extra):
            v = usual[q, 0, i]
            if v >= 0 and slots[v] == 0:
                met[used], slots[v] = v, used + 1
                used += 1
            if v >= 0:
                strength[slots[v] - 1] = faint * usual[q, 1, i] * scale
        for i in range(near, used):
            strength[i] += nearby[i] * scale + peer[i]
        bar = kth_largest(strength[near:used], extra) if 0 < extra < used - near else 0

        column = pool
        for i in range(used):
            if i < near:
                place, out[0, q, i] = i, score[q, i]
            elif strength[i] >= bar and column < pool + extra:
                place, column = column, column + 1
                _, _, out[1, q, place], out[2, q, place] = _affinity(rows, met[i], relation, given)
            else:
                continue
            nodes[q, place], out[3, q, place] = met[i], peer[i]
            out[2, q, place] = (nearby[i] + faint * out[2, q, place]) * scale
        for i in range(used):
            slots[met[i]] = 0
        alike[:num_peers] = nearby[:used] = peer[:used] = strength[:used] = 0
    return nodes, out
