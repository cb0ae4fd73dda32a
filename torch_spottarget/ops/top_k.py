"""Finding and ordering the best nodes, for the inner loops of PPR and for the guide.

A *key* is a float64 score rounded to 23 bits of mantissa, with ``MAX_NODES - id`` in the 29 bits
that this frees. Keys order by score, and then by the lower id. A score of zero has the key 0.
"""

from typing import Any

import numpy as np
from torch import Tensor

from torch_spottarget.graph.adjacency import MAX_NODES
from torch_spottarget.graph.jit import Array, inlined, kernel


def sample_for_cutoff(k: int) -> tuple[int, int]:
    """A stride over the nodes, and the rank in that sample of a score a little below the k-th."""
    # About 256 of the top k are in the sample; 25% more is 4 standard deviations of margin.
    stride = max(1, k // 256)
    return stride, k if stride == 1 else int(1.25 * k / stride)


def as_key(bits: Any, node: Any) -> Any:
    """From the bits of a float64 score, for numbers or tensors."""
    return ((bits + (MAX_NODES >> 1)) | MAX_NODES) - node


key_of = inlined(as_key)


def write_best(keys: Array, index: Tensor, score: Tensor) -> Array:
    """Sorts ``[Q, n]`` keys into ``[Q, k]`` tensors on CPU, and returns each row's last score."""
    keys.sort()
    return _unpack(keys, index.numpy(), score.numpy())


@kernel
def kth_largest(values: Array, k: int) -> np.float32:
    """Bisects for a value that ``k`` reach, or more where they tie. None is negative."""
    bits, k = values.view(np.int32), min(k, len(values))
    low, high = np.int32(0), np.float32(np.inf).view(np.int32)
    while high - low > 1:
        middle, count = np.int32(low + (high - low) // 2), 0
        for i in range(len(bits)):
            count += bits[i] >= middle
        if count == k:
            return np.int32(middle).view(np.float32)
        low, high = (middle, high) if count > k else (low, middle)
        if k < count < len(bits) // 8:
            rest, count = np.empty(count + 1, np.int32), 0
            for i in range(len(bits)):
                rest[count] = bits[i]
                count += bits[i] >= middle
            bits = rest[:count]
    return np.int32(low).view(np.float32)


@kernel
def _unpack(keys: Array, index: Array, score: Array) -> Array:
    last = np.ones(len(index))
    for row in range(len(index)):
        found, size = min(index.shape[1], np.count_nonzero(keys[row])), keys.shape[1]
        for i in range(found):
            key = keys[row, np.uint64(size - 1 - i)]
            index[row, i], score[row, i] = ~key & MAX_NODES, _score(key)
        for i in range(found, index.shape[1]):
            index[row, i], score[row, i] = -1, 0
        last[row] = _score(keys[row, size - found])
    return last


@inlined
def _score(key: int) -> float:
    return np.int64(key & ~MAX_NODES).view(np.float64)
