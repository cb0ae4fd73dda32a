"""Drawing neighbours from one edge type, with some edges banned before the draw.

Drawing, gathering and renumbering are separate passes, so that the cache misses of each overlap.
"""

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.adjacency import Adjacency, lower_bound
from torch_spottarget.graph.holes import Holes, holes_before
from torch_spottarget.graph.jit import Array, array, ids, inlined, kernel, mix
from torch_spottarget.graph.links import Links, time_dtype
from torch_spottarget.graph.threads import map_shares

NOTHING = np.empty(0, np.int64)
_NO_BANS = Holes(np.zeros(1, np.int64), np.zeros(0, np.int32), 0)


class Neighbors:
    """The incoming edges of each node.

    Args:
        links: Checked edges. With times, a node sees only those before its cut-off.
        size: The numbers of source and target nodes.
        allowed: ``[E]``, false for edges that are never drawn.
        source_time: ``[sources]``. A node sees only sources up to and including its cut-off.
        weight: ``[E]``, not negative.
    """

    def __init__(
        self,
        links: Links,
        size: tuple[int, int],
        allowed: Tensor | None = None,
        source_time: Tensor | None = None,
        weight: Tensor | None = None,
    ) -> None:
        source, target = links.edge_index
        time = links.time if source_time is None else source_time[source]
        order = None if time is None else time.argsort(stable=True)
        index = Adjacency.build(target, source, size[::-1], order)
        if allowed is not None:
            index = index.keep(array(allowed)[index.edge_id])
        e_id = torch.from_numpy(index.edge_id)
        # An edge's id sits beside its source, so that reading both is one cache miss.
        self._rowptr, self._entries = index.rowptr, index.edge_id.astype(np.int64) << 32
        self._entries |= index.col
        self._col = self._entries.view(np.int32)[::2]
        self.is_timed, self._inclusive = links.time is not None, source_time is not None
        self._time = None if time is None else time.index_select(0, e_id)
        self._relation = NOTHING if links.edge_type is None else ids(links.edge_type)[e_id]
        self._weight = None if weight is None else array(weight, torch.float64)[e_id]

    def holds(self, pairs: Links) -> Tensor:
        """``[n]``: whether each pair, or triple, is an edge that may be drawn."""
        return torch.from_numpy(self._locate(pairs, NOTHING)[1])

    def ban(self, hidden: Links) -> Holes | None:
        """Every copy of the ``hidden`` edges, at ``owner * E + position``."""
        if self.is_timed or not len(hidden):  # A cut-off hides all that is not history.
            return None
        owner = NOTHING if hidden.owner is None else ids(hidden.owner)
        size = (int(owner.max(initial=0)) + 1) * len(self._col)
        return Holes.at(self._locate(hidden, owner)[0], size)

    def _locate(self, pairs: Links, owner: Array) -> tuple[Array, Array]:
        rows = self._rowptr, self._col, self._relation, self._time is None
        relation = NOTHING if pairs.edge_type is None else ids(pairs.edge_type)
        return _locate(*rows, *ids(pairs.edge_index), relation, owner)

    def draw(
        self,
        node: Array,
        count: int,
        seed: int,
        *,
        banned: Holes | None = None,
        owner: Array = NOTHING,
        cutoff: Tensor | None = None,
        replace: bool = False,
        latest: bool = False,
    ) -> tuple[Array, ...]:
        """Draws ``count`` edges (-1: all) into each of the checked ``node``.

        Returns:
            The edges' sources, their targets' positions in ``node``, and their ids.
        """
        begin, end = self._rowptr[node], self._rowptr[node + 1]
        if self._time is not None and cutoff is not None:
            dtype = time_dtype(self._time, cutoff)
            limit = array(cutoff, dtype)
            if self._inclusive:
                limit = np.nextafter(limit, np.inf) if dtype.is_floating_point else limit + 1
            _cut(array(self._time, dtype), begin, end, limit)
        base, bans = owner * len(self._col) if banned else NOTHING, banned or _NO_BANS

        def run(part: slice) -> tuple[Array, Array, Array]:
            rows = begin[part], end[part], part.start, bans, base[part], count, replace, seed
            if self._weight is None or count < 0:
                position, target = _uniform(*rows, latest)
            else:
                position, target = _weighted(*rows, self._weight)
            return _follow(self._entries, position), target, position

        return map_shares(run, len(node), 16 * max(count, 1))


class NodeTable:
    """Numbers the nodes of one type in a batch, in the order in which they turn up.

    A key is a node id, plus ``num_nodes`` times its tree where trees are disjoint.

    Args:
        slots: ``[num_nodes]`` of -1, borrowed until :meth:`release`; or ``None`` to hash the keys.
    """

    def __init__(self, slots: Array | None) -> None:
        self.keys = NOTHING
        self._hashed = slots is None
        self._slots = np.empty(0, np.int32) if slots is None else slots

    def add(self, keys: Array, grow: bool = True) -> Array:
        """The number of each key. An unknown key is appended or, without ``grow``, gets -1."""
        size = len(self.keys) + len(keys) * grow
        if self._hashed and len(self._slots) < 2 * size + 2:
            self._slots = np.full(1 << (2 * size + 1).bit_length(), -1, np.int32)
            _number(self._slots, True, np.empty(len(self.keys) + 1, np.int64), 0, self.keys, True)
        known = np.empty(size + 1, np.int64)
        known[: len(self.keys)] = self.keys
        out, count = _number(self._slots, self._hashed, known, len(self.keys), keys, grow)
        self.keys = known[:count]
        return out

    def release(self) -> None:
        if not self._hashed:
            self._slots[self.keys] = -1


@kernel
def _number(
    slots: Array, hashed: bool, known: Array, count: int, keys: Array, grow: bool
) -> tuple[Array, int]:
    out = np.empty(len(keys), np.int64)
    mask = len(slots) - 1
    for i in range(len(keys)):
        slot = key = keys[i]
        if hashed:
            slot = mix(key) & mask
            while slots[slot] >= 0 and known[slots[slot]] != key:
                slot = (slot + 1) & mask
        number = np.int64(slots[slot])
        if grow:  # Whether a node is new is a coin toss, so do not branch on it.
            is_new = int(number < 0)
            number += is_new * (count + 1)
            known[count], slots[slot] = key, number
            count += is_new
        out[i] = number
    return out, count


@kernel
def _follow(entries: Array, position: Array) -> Array:
    """The sources of the edges at ``position``, which is overwritten with their ids."""
    for i in range(len(position)):
        position[i] = entries[np.uint64(position[i])]
    source = np.empty_like(position)
    for i in range(len(position)):
        source[i], position[i] = position[i] & 0xFFFFFFFF, position[i] >> 32
    return source


@kernel
def _locate(
    rowptr: Array,
    col: Array,
    relation: Array,
    is_sorted: bool,
    source: Array,
    target: Array,
    kind: Array,
    owner: Array,
) -> tuple[Array, Array]:
    """The keys of all copies of some edges, and whether each has any."""
    keys, found = [0][:0], np.zeros(len(source), np.bool_)
    for i in range(len(source)):
        if source[i] < 0 or not 0 <= target[i] < len(rowptr) - 1:
            continue
        low, high = rowptr[target[i]], rowptr[target[i] + 1]
        for e in range(lower_bound(col, low, high, source[i]) if is_sorted else low, high):
            if is_sorted and col[e] != source[i]:
                break
            if col[e] == source[i] and (
                not len(kind) or not len(relation) or relation[e] == kind[i]
            ):
                keys.append(owner[i] * len(col) + e if len(owner) else e)
                found[i] = True
    return np.array(keys), found


@kernel
def _cut(time: Array, begin: Array, end: Array, limit: Array) -> None:
    for i in range(len(begin)):
        end[i] = lower_bound(time, begin[i], end[i], limit[i])


@kernel
def _outputs(begin: Array, end: Array, count: int, replace: bool) -> tuple[Array, Array, int]:
    size = widest = 0
    for i in range(len(begin)):
        degree = end[i] - begin[i]
        size += degree if count < 0 else count if replace else min(count, degree)
        widest = max(widest, degree)
    return np.empty(size, np.int64), np.empty(size, np.int64), widest


@inlined
def _bans(banned: Holes, base: Array, i: int, begin: int, end: int) -> tuple[int, int, int]:
    """The stretch of ``banned`` that lies in node ``i``'s row, and the offset of its keys."""
    offset = base[i] if len(base) else 0
    if offset + end > banned.position[-1] - 1:  # There are none, or none for so high an owner.
        return 0, 0, 0
    return holes_before(banned, offset + begin), holes_before(banned, offset + end), offset


@kernel
def _uniform(
    begin: Array,
    end: Array,
    first_node: int,
    banned: Holes,
    base: Array,
    count: int,
    replace: bool,
    seed: int,
    latest: bool,
) -> tuple[Array, Array]:
    """A node's draws follow from ``seed`` and its number, however the nodes are shared out."""
    position, target, widest = _outputs(begin, end, count, replace)
    taken_by, holes = np.full(widest, -1, np.int32), banned.position
    used = 0
    for i in range(len(begin)):
        first, last, offset = _bans(banned, base, i, begin[i], end[i])
        degree = end[i] - begin[i] - (last - first)
        start, low, node = used, begin[i], first_node + i
        if latest and 0 <= count < degree:
            low, degree = low + degree - count, count
        # Draw among the edges that are left, as if the banned ones were not there.
        if count < 0 or degree == 0 or (degree <= count and not replace):
            for rank in range(degree):
                position[used + rank], target[used + rank] = low + rank, node
            used += degree
        else:
            for top in range(degree - count, degree):  # Floyd's algorithm
                rank = (
                    (mix(seed + (node << 32) + top) >> 31) * (degree if replace else top + 1)
                ) >> 32
                if not replace:
                    rank += (top - rank) * (taken_by[rank] == i)
                    taken_by[rank] = i
                position[used], target[used] = low + rank, node
                used += 1
        if last > first:
            skipped, previous = first, -1
            for slot in range(start, used):
                skipped = skipped if position[slot] >= previous else first
                previous = position[slot]
                while skipped < last and holes[skipped] - offset <= previous + skipped - first:
                    skipped += 1
                position[slot] += skipped - first
    return position[:used], target[:used]


@kernel
def _weighted(
    begin: Array,
    end: Array,
    first_node: int,
    banned: Holes,
    base: Array,
    count: int,
    replace: bool,
    seed: int,
    weight: Array,
) -> tuple[Array, Array]:
    position, target, widest = _outputs(begin, end, count, replace)
    tree = np.empty(4 * widest + 2)  # Sums of weights over halves, quarters, and so on.
    used = 0
    for i in range(len(begin)):
        degree, leaves = end[i] - begin[i], 1
        while leaves < degree:
            leaves *= 2
        for j in range(leaves):
            tree[leaves + j] = weight[begin[i] + j] if j < degree else 0
        first, last, offset = _bans(banned, base, i, begin[i], end[i])
        for key in banned.position[first:last]:
            tree[leaves + key - offset - begin[i]] = 0
        for j in range(leaves - 1, 0, -1):
            tree[j] = tree[2 * j] + tree[2 * j + 1]
        for draw in range(count):
            if tree[1] == 0:
                break
            point, j = tree[1] * mix(seed + (first_node + i << 32) + draw) / 2.0**63, 1
            while j < leaves:
                right = point >= tree[2 * j] and tree[2 * j + 1] > 0
                point, j = point - right * tree[2 * j], 2 * j + right
            position[used], target[used] = begin[i] + j - leaves, first_node + i
            used += 1
            if not replace:
                tree[j] = 0
                while j > 1:
                    j //= 2
                    tree[j] = tree[2 * j] + tree[2 * j + 1]
    return position[:used], target[:used]
