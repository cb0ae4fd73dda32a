"""The edge matcher behind exclusion, the audit, negatives and filtered ranking."""

import math

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.jit import Array, ids, inlined, kernel
from torch_spottarget.graph.threads import map_shares

_UNTYPED = np.empty(0, np.int64)


class EdgeSet:
    """The distinct (source, type, target) rows of some edges, as sorted int64 keys.

    Building sorts the keys, in O(E log E). A directory over their leading bits narrows a look-up
    to a few keys, so it takes O(1) on average and O(log E) at worst.

    Args:
        edge_index: ``[2, E]`` non-negative ids.
        edge_type: ``[E]``. Give it to every method too, or to none.

    Example:
        >>> EdgeSet(torch.tensor([[0, 1], [1, 2]])).contains(torch.tensor([[1, 2], [2, 1]]))
        tensor([ True, False])
    """

    def __init__(self, edge_index: Tensor, edge_type: Tensor | None = None) -> None:
        source, types, target = _columns(edge_index, edge_type)
        sizes = [int(column.max(initial=0)) + 1 for column in (source, types, target)]
        if math.prod(sizes) >= 2**63:
            raise ValueError(
                f"{sizes[0]} sources, {sizes[1]} types and {sizes[2]} targets do not fit a 64-bit "
                f"edge key: number the nodes from 0 without gaps"
            )
        keys = source * sizes[1]
        if edge_type is not None:
            keys += types
        keys *= sizes[2]
        keys += target
        keys.sort()
        self._sizes = np.array(sizes)
        # A small set gets a sparse directory, where most misses end. A large one saves the memory.
        bits = len(keys).bit_length() + (1 if len(keys) < 1 << 22 else -2)
        self._shift = max(0, math.prod(sizes).bit_length() - bits)
        self._keys, self._directory = _index(keys, self._shift, math.prod(sizes))

    def __len__(self) -> int:
        return len(self._keys)

    def find(self, edge_index: Tensor, edge_type: Tensor | None = None) -> Tensor:
        """``[n]``: each edge's number within the set, below ``len(self)``, or -1."""
        hit, number = self._look_up(edge_index, edge_type)
        out = np.full(edge_index.size(1), -1)
        out[hit] = number
        return torch.from_numpy(out).to(edge_index.device)

    def hits(self, edge_index: Tensor, edge_type: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The positions of the edges that are in the set, and their numbers within it."""
        (hit, number), device = self._look_up(edge_index, edge_type), edge_index.device
        return torch.from_numpy(hit).to(device), torch.from_numpy(number).to(device)

    def contains(self, edge_index: Tensor, edge_type: Tensor | None = None) -> Tensor:
        """``[n]``: whether each edge is in the set."""
        return self.find(edge_index, edge_type) >= 0

    def targets(self, source: Tensor, edge_type: Tensor | None = None) -> Tensor:
        """``[2, n]``: a position in ``source`` and a target, for every edge that leaves it."""
        types = np.zeros(len(source), np.int64) if edge_type is None else ids(edge_type)
        valid = (ids(source) < self._sizes[0]) & (types < self._sizes[1])
        first = (ids(source) * self._sizes[1] + types) * self._sizes[2]
        begin = self._keys.searchsorted(first)
        count = (self._keys.searchsorted(first + self._sizes[2]) - begin) * valid
        owner = np.repeat(np.arange(len(source)), count)
        position = np.arange(len(owner)) + (begin - count.cumsum() + count)[owner]
        return torch.from_numpy(np.stack([owner, self._keys[position] - first[owner]]))

    def _look_up(self, edge_index: Tensor, edge_type: Tensor | None) -> tuple[Array, ...]:
        source, types, target = _columns(edge_index, edge_type)
        # Among many more edges than the set has, a bit table turns most away without a branch.
        sieve = _sieve(self._keys if len(source) > 2 * len(self) else _UNTYPED)
        index = self._keys, self._directory, self._shift, self._sizes, sieve
        return map_shares(
            lambda p: _find(*index, source[p], types[p], target[p], p.start), len(source), 8
        )


def first_copies(edge_index: Tensor, edge_type: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Groups equal edges: where each group's first copy is, in order, and each edge's group."""
    edges = EdgeSet(edge_index, edge_type)
    first, group = _first_copies(ids(edges.find(edge_index, edge_type)), len(edges))
    device = edge_index.device
    return torch.from_numpy(first).to(device), torch.from_numpy(group).to(device)


def _columns(edge_index: Tensor, edge_type: Tensor | None) -> tuple[Array, Array, Array]:
    source, target = map(np.ascontiguousarray, edge_index.to("cpu", torch.int64).numpy())
    return source, _UNTYPED if edge_type is None else ids(edge_type), target


@kernel
def _index(keys: Array, shift: int, limit: int) -> tuple[Array, Array]:
    directory = np.zeros((limit >> shift) + 2, np.uint32)
    count = 0
    for key in keys:
        if count == 0 or key != keys[count - 1]:
            keys[count] = key
            directory[(key >> shift) + 1] += 1
            count += 1
    for i in range(1, len(directory)):
        directory[i] += directory[i - 1]
    return keys[:count], directory


@inlined
def _bit(key: int, sieve: Array) -> tuple[np.uint64, np.uint64]:
    """A word of the sieve, whose length is a power of two, and a bit in it."""
    spread = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    word = spread >> np.uint64(30) & np.uint64(len(sieve) - 1)
    return word, np.uint64(1) << (spread >> np.uint64(58))


@kernel
def _sieve(keys: Array) -> Array:
    size = min(len(keys), 1)
    while 2 * size < len(keys):
        size *= 2
    out = np.zeros(size, np.uint64)
    for key in keys:
        word, bit = _bit(key, out)
        out[word] |= bit
    return out


@kernel
def _find(
    keys: Array,
    directory: Array,
    shift: int,
    sizes: Array,
    sieve: Array,
    source: Array,
    types: Array,
    target: Array,
    first: int,
) -> tuple[Array, Array]:
    hit, count = np.empty(len(source) + 1, np.int64), 0
    sources, kinds, targets = sizes[0], sizes[1], sizes[2]
    for i in range(len(source)):
        kind = types[i] if len(types) else 0
        passes = (source[i] < sources) & (target[i] < targets) & (source[i] | target[i] | kind >= 0)
        if len(sieve):
            word, bit = _bit((source[i] * kinds + kind) * targets + target[i], sieve)
            passes &= sieve[word] & bit != 0
        hit[np.uint64(count)] = i
        count += passes & (kind < kinds)
    number, found = np.empty(count + 1, np.int64), 0
    for i in hit[:count]:
        key = (source[i] * kinds + (types[i] if len(types) else 0)) * targets + target[i]
        low, high = np.int64(directory[key >> shift]), np.int64(directory[(key >> shift) + 1])
        while high - low > 1:
            middle = (low + high) >> 1
            if keys[middle] <= key:
                low = middle
            else:
                high = middle
        hit[found], number[found] = first + i, low
        found += int(low < high and keys[low] == key)
    return hit[:found], number[:found]


@kernel
def _first_copies(number: Array, size: int) -> tuple[Array, Array]:
    first = np.empty(size, np.int64)
    group = np.full(size, -1, np.int64)
    count = 0
    for i in range(len(number)):
        if group[number[i]] < 0:
            group[number[i]] = count
            first[count] = i
            count += 1
        number[i] = group[number[i]]
    return first, number
