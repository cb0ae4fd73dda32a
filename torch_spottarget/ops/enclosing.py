"""SEAL's enclosing subgraphs, with double-radius labels (Zhang and Chen, NeurIPS 2018)."""

import numpy as np
import torch
from torch_geometric.data import Data

from torch_spottarget.graph.adjacency import Adjacency, lower_bound
from torch_spottarget.graph.jit import Array, array, ids, kernel, mix
from torch_spottarget.graph.links import Links, time_dtype
from torch_spottarget.graph.scratch import CPU, allocate
from torch_spottarget.graph.threads import shares, thread_map

_UNTIMED = np.empty(0)


class Enclosures:
    """Cuts subgraphs out of the undirected simple graph of the checked ``links``."""

    def __init__(self, links: Links, num_nodes: int) -> None:
        if links.time is not None:  # Of a pair's copies, the first in the input is the one kept.
            links = links[links.time.argsort()]
        row, col = links.edge_index.cpu()
        ends = torch.stack([row, col], 1).flatten(), torch.stack([col, row], 1).flatten()
        self.graph = Adjacency.build(*ends, (num_nodes, num_nodes)).simple()
        e_id = torch.from_numpy(self.graph.edge_id // 2)
        self._since = None if links.time is None else links.time.cpu().index_select(0, e_id)
        self._as_float: dict[torch.dtype, Array] = {}

    def __call__(
        self, pairs: Links, num_hops: int, max_nodes_per_hop: int | None, hide: bool, seed: int
    ) -> Data:
        """One batch, with ``n_id``, ``z``, ``edge_index``, ``batch`` and ``edge_label_index``."""
        since, until = _UNTIMED, np.zeros(len(pairs))
        if self._since is not None and pairs.time is not None:
            dtype, hide = time_dtype(self._since, pairs.time), False  # Earlier copies are history.
            if dtype not in self._as_float:
                self._as_float[dtype] = array(self._since.to(dtype).double())
            since, until = self._as_float[dtype], array(pairs.time.to(dtype).double())
        source, target = map(ids, pairs.edge_index)
        graph = self.graph.rowptr, self.graph.col, since
        options = num_hops, max_nodes_per_hop or self.graph.num_rows, hide, seed
        reach = self.graph.rowptr[source + 1] - self.graph.rowptr[source]
        parts = thread_map(
            lambda part: _enclose(*graph, source[part], target[part], until[part], *options),
            shares(len(pairs), 256 * int(reach.mean()) if len(reach) else 0),
        )
        offsets = np.cumsum([0, *(len(nodes) for nodes, _, _ in parts)])
        nodes = np.concatenate([part[0] for part in parts]).T.astype(np.int64, order="C")
        ends = np.cumsum([0, *(len(edges) for _, edges, _ in parts)])
        edges = allocate(torch.long, CPU, 2, int(ends[-1]))
        thread_map(
            lambda i: np.add(
                parts[i][1].T, offsets[i], out=edges.numpy()[:, ends[i] : ends[i + 1]]
            ),
            range(len(parts)),
        )
        sizes = torch.from_numpy(np.concatenate([part[2] for part in parts]))
        first = sizes.cumsum(0) - sizes
        return Data(
            n_id=torch.from_numpy(nodes[0]),
            z=torch.from_numpy(nodes[1]),
            edge_index=edges,
            batch=torch.repeat_interleave(sizes),
            edge_label_index=torch.stack([first, first + torch.from_numpy(source != target)]),
            num_nodes=nodes.shape[1],
        )


@kernel
def _room(rows: Array, used: int, needed: int) -> Array:
    if used + needed <= len(rows):
        return rows
    larger = np.empty((2 * (used + needed), 2), np.int32)
    for i in range(used):
        larger[i, 0], larger[i, 1] = rows[i, 0], rows[i, 1]
    return larger


@kernel
def _hops(ptr: Array, edges: Array, base: int, start: int, removed: int) -> Array:
    hops = np.full(len(ptr) - 1, -1, np.int32)
    queue = np.empty(len(ptr), np.int32)
    queue[0], hops[start], done, found = start, 0, 0, 1
    while (
        done < found < len(hops) - (removed != start)
    ):  # Until all but the removed node are found.
        for e in range(ptr[queue[done]], ptr[queue[done] + 1]):
            other = edges[e, 0] - base
            if hops[other] < 0 and other != removed:
                queue[found], hops[other] = other, hops[queue[done]] + 1
                found += 1
        done += 1
    return hops


@kernel
def _enclose(
    rowptr: Array,
    col: Array,
    since: Array,
    source: Array,
    target: Array,
    until: Array,
    num_hops: int,
    cap: int,
    hide: bool,
    seed: int,
) -> tuple[Array, Array, Array]:
    local = np.full(len(rowptr) - 1, -1, np.int32)
    members = np.empty(len(rowptr), np.int32)
    nodes, edges = np.empty((1024, 2), np.int32), np.empty((4096, 2), np.int32)
    sizes = np.empty(len(source), np.int64)
    base = used = 0
    for pair in range(len(source)):
        u, v = source[pair], target[pair]
        members[0], members[1], local[v], local[u] = u, v, 1, 0
        roots = 1 if u == v else 2
        done, count = 0, roots
        for _ in range(num_hops):
            level = count
            for i in range(done, level):
                for e in range(rowptr[members[i]], rowptr[members[i] + 1]):
                    if local[col[e]] < 0 and (not len(since) or since[e] < until[pair]):
                        members[count], local[col[e]] = col[e], count
                        count += 1
            if count - level > cap:  # A random subset, the same whichever end comes first.
                fresh, salt = members[level:count], mix(seed + mix(u) + mix(v))
                luck = np.array([mix(salt + node) for node in fresh])
                bar, count = np.partition(luck, cap - 1)[cap - 1], level
                for i in range(len(fresh)):
                    node = fresh[i]
                    members[count], local[node] = node, count if luck[i] <= bar else -1
                    count += luck[i] <= bar
            done = level

        ptr = np.full(count + 1, used)
        for i in range(count):
            low, high = rowptr[members[i]], rowptr[members[i] + 1]
            edges = _room(edges, used, min(count, high - low) + 1)
            first = roots if hide and i < roots else 0  # The lowest member that it may link to.
            if high - low > 16 * count:  # A hub: look the members up, not its neighbours.
                for j in range(first, count):
                    e = lower_bound(col, low, high, members[j])
                    if e < high and col[e] == members[j]:
                        edges[used, 0], edges[used, 1] = base + j, base + i
                        used += not len(since) or since[e] < until[pair]
            else:
                for e in range(low, high):  # Membership is a coin toss, so do not branch on it.
                    j = local[np.uint32(col[e])]
                    edges[np.uint64(used), 0], edges[np.uint64(used), 1] = base + j, base + i
                    used += (j >= first) & (not len(since) or since[e] < until[pair])
            ptr[i + 1] = used

        to_u, to_v = _hops(ptr, edges, base, 0, roots - 1), _hops(ptr, edges, base, roots - 1, 0)
        nodes = _room(nodes, base, count)
        for i in range(count):
            half, odd = divmod(to_u[i] + to_v[i], 2)
            label = 1 + min(to_u[i], to_v[i]) + half * (half + odd - 1)
            nodes[base + i, 0] = members[i]
            nodes[base + i, 1] = 1 if i < roots else 0 if min(to_u[i], to_v[i]) < 0 else label
            local[members[i]] = -1
        sizes[pair] = count
        base += count
    return nodes[:base], edges[:used], sizes
