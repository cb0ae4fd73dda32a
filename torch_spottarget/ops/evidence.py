"""Structural evidence for a link: what a graph says about a pair, as a row of numbers."""

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from torch_spottarget.graph.adjacency import Adjacency
from torch_spottarget.graph.edge_set import EdgeSet
from torch_spottarget.graph.links import Links
from torch_spottarget.ops.aggregate import aggregate
from torch_spottarget.ops.heuristics import NEIGHBOR_SCORES, neighbor_scores
from torch_spottarget.ops.walks import LENGTHS, distances, walk_scores

# The first columns are plain heuristics: the higher, the likelier a link.
HEURISTICS = (*NEIGHBOR_SCORES, "ppr", "closeness", "degree_product")
PAIR_COLUMNS = len(HEURISTICS) + 2 * len(LENGTHS) + 16
END_COLUMNS = len(LENGTHS) + 13
_RESTART = 0.15


class Evidence:
    """Describes pairs by the graph ``links``, which must not hold the pairs being predicted.

    Args:
        links: Checked edges. With ``directed``, their direction is evidence too.
        x: ``[N, F]`` node features, compared after 0, 1 and 2 rounds of smoothing.
    """

    def __init__(self, links: Links, num_nodes: int, directed: bool, x: Tensor | None) -> None:
        self.graph = graph = Adjacency.both_ways(links.edge_index, num_nodes).simple()
        matrix = scipy.sparse.csr_array(
            (np.ones(len(graph.col), np.float32), graph.col, graph.rowptr), (num_nodes, num_nodes)
        )
        self._component = torch.from_numpy(connected_components(matrix, connection="strong")[1])
        degree = graph.degree.astype(np.float32)
        around = [matrix @ values / degree.clip(1) for values in (np.log1p(degree), degree == 1)]
        size = torch.bincount(self._component)[self._component].numpy()
        ways = [
            np.bincount(end, minlength=num_nodes) * directed for end in links.edge_index.numpy()
        ]
        counts = np.log1p([degree, matrix @ degree, size, *ways])
        flags = [degree == 0, degree == 1, degree == 2, size == size.max()]
        self._nodes = torch.from_numpy(np.stack([*counts, *around, *flags], 1)).float()

        self._stored = EdgeSet(links.edge_index) if directed or links.time is not None else None
        self._directed, self._age = directed, torch.zeros(num_nodes)
        if links.time is not None and len(links):  # The share of all edges that is newer.
            age = 1 - torch.searchsorted(links.time.sort().values, links.time) / len(links)
            self._age = torch.ones(num_nodes)
            self._age.scatter_reduce_(0, links.edge_index.flatten(), age.repeat(2), "amin")
            self._age.log_()
        self._smooth = [] if x is None else _smoothed(x, graph)

    def __call__(self, pairs: Tensor) -> Tensor:
        """``[n, PAIR_COLUMNS + 2 * END_COLUMNS]``: the pair, then its source, then its target."""
        ends = self._nodes[pairs]
        degree = ends[..., 0].expm1()
        common = neighbor_scores(self.graph, pairs)
        # Relative to the chance in a long walk, so that 1 means "no closer than anything else".
        walks = walk_scores(self.graph, pairs) * max(len(self.graph.col), 1)
        ppr = walks[:, 0] @ (1 - _RESTART) ** torch.tensor(LENGTHS) * degree.sum(0)
        joined = self._component[pairs[0]] == self._component[pairs[1]]
        hops, exact = distances(self.graph, pairs).t()
        hops = hops.where(joined, 1000.0).clamp(min=1)
        log_walks = (walks + 1e-4).log()
        cosines = [
            torch.stack([(a[pairs[0]] * b[pairs[1]]).sum(1) for b in self._smooth], 1)
            for a in self._smooth
        ] or [torch.zeros(pairs.size(1), 3)] * 3
        pair = [
            *(common * torch.tensor([1, 1, 30])).log1p().t(),
            (ppr + 1e-4).log(),
            -hops.log(),
            degree.prod(0).log1p(),
            *log_walks[:, 0].t(),
            *(walks[:, 0] / (walks[:, 1] * walks[:, 2] + 1e-8).sqrt()).clamp(max=4).sqrt().t(),
            common[:, 0] / (degree.sum(0) - common[:, 0]).clamp(min=1),
            common[:, 0] / degree.amin(0).clamp(min=1),
            joined,
            exact * joined,
            *(hops == count for count in range(1, 7)),
            *(cosines[i][:, i] for i in range(3)),
            *(cosines[i][:, j] + cosines[j][:, i] for i, j in ((0, 1), (0, 2), (1, 2))),
        ]
        sides = [
            [*ends[side].t(), *log_walks[:, 1 + side].t(), self._age[pairs[side]], linked]
            for side, linked in enumerate(self._linked(pairs))
        ]
        return torch.stack([column.float() for column in (*pair, *sides[0], *sides[1])], 1)

    def _linked(self, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Whether an earlier edge leads from each end to the other."""
        if self._stored is None:
            return (torch.zeros(pairs.size(1)),) * 2
        there, back = self._stored.contains(pairs), self._stored.contains(pairs.flip(0))
        return (there, back) if self._directed else (there | back,) * 2


def _smoothed(x: Tensor, graph: Adjacency) -> list[Tensor]:
    row = np.repeat(np.arange(graph.num_rows), graph.degree)
    edge_index = torch.from_numpy(np.stack([graph.col, row]))
    scale = torch.from_numpy(graph.degree + 1).rsqrt()[:, None]
    out = [F.normalize(x)]
    for _ in range(2):
        out.append(scale * (aggregate(out[-1] * scale, edge_index, len(x)) + out[-1] * scale))
    return [F.normalize(layer) for layer in out]
