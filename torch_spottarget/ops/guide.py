"""Where a query's answers are likely to lie, counted from the facts alone.

PPR knows the head but not the relation. Three hints add the relation:

- *affinity*: the share of a node's facts that answer the relation, plus a soft type: how often the
  nodes that answer its other relations answer this one too;
- *nearby votes*: the answers that the nodes near the head have for the relation, weighted by PPR;
- *peer votes*: the other answers of the nodes that share an answer with the head.
"""

import numpy as np
from torch import Tensor

from torch_spottarget.graph.adjacency import group_by, lower_bound
from torch_spottarget.graph.jit import Array, array, ids, kernel
from torch_spottarget.graph.triples import TripleIndex

NUM_HINTS = 3


class Guide:
    """The hints of ``facts``."""

    def __init__(self, facts: TripleIndex) -> None:
        graph, size = facts.adjacency, 2 * facts.num_relations
        together = _co_occurrence(*facts.profile[:2], size)
        given = together / (together.diagonal() + 1)
        np.fill_diagonal(given, 0)
        ptr, order = group_by(facts.relation, size, np.arange(len(graph.col), dtype=np.int32))
        source = np.repeat(np.arange(facts.num_nodes, dtype=np.int32), graph.degree)[order]
        self._tables = (
            *facts.profile,
            given,
            ptr,
            source,
            graph.col[order],
            _shares(ptr, source, graph.col[order], facts.num_nodes),
            graph.rowptr,
        )

    def __call__(
        self, queries: Tensor, index: Tensor, score: Tensor, extra: int
    ) -> tuple[Array, Array]:
        """Describes the ``[Q, M]`` best nodes by PPR, and up to ``extra`` more that get votes.

        Returns:
            ``[Q, M + extra]`` nodes or -1, and ``[1 + NUM_HINTS, Q, M + extra]``: PPR and hints.
        """
        return _describe(*self._tables, ids(queries), ids(index), array(score), extra)


def promise(values: Array, is_head: Array) -> Array:
    """``[Q, M]``: a rough chance that each node is the answer, from what :class:`Guide` gives."""
    ppr, affinity, nearby, peer = values
    suited = ppr * (affinity + 1e-4) * ~is_head
    return suited / (suited.sum(1, keepdims=True) + 1e-30) + 0.3 * (nearby + peer)


@kernel
def _co_occurrence(ptr: Array, kind: Array, size: int) -> Array:
    out = np.zeros((size, size), np.float32)
    for v in range(len(ptr) - 1):
        for i in range(ptr[v], ptr[v + 1]):
            for j in range(ptr[v], ptr[v + 1]):
                out[kind[i], kind[j]] += 1
    return out


@kernel
def _shares(ptr: Array, source: Array, target: Array, num_nodes: int) -> Array:
    """``[2, E]``: one over the number of edges of its relation at each end of an edge."""
    out = np.empty((2, len(source)), np.float32)
    count = np.zeros(num_nodes, np.float32)
    for side in range(2):
        end = target if side else source
        for r in range(len(ptr) - 1):
            for e in range(ptr[r], ptr[r + 1]):
                count[end[e]] += 1
            for e in range(ptr[r], ptr[r + 1]):
                out[side, e] = 1 / count[end[e]]
            for e in range(ptr[r], ptr[r + 1]):
                count[end[e]] = 0
    return out


@kernel
def _describe(
    profile: Array,
    kind: Array,
    count: Array,
    given: Array,
    ptr: Array,
    source: Array,
    target: Array,
    share: Array,
    rowptr: Array,
    queries: Array,
    index: Array,
    score: Array,
    extra: int,
) -> tuple[Array, Array]:
    pool = index.shape[1]
    nodes = np.full((len(index), pool + extra), -1, np.int64)
    out = np.zeros((1 + NUM_HINTS, len(index), pool + extra), np.float32)
    near, own, alike, nearby, peer = np.zeros((5, len(rowptr) - 1), np.float32)
    voted = np.empty(len(rowptr), np.int64)
    for q in range(len(index)):
        head, relation = queries[0, q], queries[1, q]
        first, last = ptr[relation], ptr[relation + 1]
        for i in range(pool):
            v = nodes[q, i] = index[q, i]
            if v >= 0:
                out[0, q, i] = score[q, i]
                near[v] = max(score[q, i] / max(rowptr[v + 1] - rowptr[v], 1), 1e-30)
        # A node far from the head still casts a faint vote, so frequent answers always get some.
        faint = np.float32(1e-3 / len(rowptr))
        low = lower_bound(source, first, last, head)
        mine = range(low, lower_bound(source, low, last, head + 1))
        for e in mine:
            own[target[e]] = 1
        for e in range(first, last if len(mine) else first):
            alike[source[e]] += own[target[e]] * share[1, e]
        alike[head] = 0
        found, total = 0, np.float32(0)
        for e in range(first, last):
            u, v = source[e], target[e]
            vote = ((near[u] if u != head else 0) + faint) * share[0, e]
            voted[found] = v
            found += (nearby[v] == 0) & (near[v] == 0)
            nearby[v] += vote
            total += vote
            peer[v] += alike[u] * share[0, e]

        strength = np.empty(found, np.float32)
        for i in range(found):
            strength[i] = nearby[voted[i]] / total + peer[voted[i]] / max(len(mine), 1)
        bar = np.partition(strength, found - extra)[found - extra] if 0 < extra < found else 0
        used = pool
        for i in range(found):
            if strength[i] >= bar and used < pool + extra:
                nodes[q, used] = voted[i]
                used += 1

        for i in range(used):
            v = nodes[q, i]
            if v < 0 or profile[v + 1] == profile[v]:
                continue
            answers, kin = 0, np.float32(0)
            for slot in range(profile[v], profile[v + 1]):
                answers += count[slot] * (kind[slot] == relation)
                kin += given[relation, kind[slot]]
            out[1, q, i] = answers / (rowptr[v + 1] - rowptr[v]) + kin / (
                profile[v + 1] - profile[v]
            )
            out[2, q, i] = nearby[v] / total if total else 0
            out[3, q, i] = peer[v] / max(len(mine), 1)
        for v in index[q]:
            near[max(v, 0)] = 0
        for e in range(first, last):
            alike[source[e]] = own[target[e]] = nearby[target[e]] = peer[target[e]] = 0
    return nodes, out
