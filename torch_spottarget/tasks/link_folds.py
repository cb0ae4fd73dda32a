"""Structural evidence for training, from graphs that lack the links that it is for."""

import torch
from torch import Tensor

from torch_spottarget.graph.links import Links
from torch_spottarget.graph.rng import generator
from torch_spottarget.leakage.negatives import Negatives
from torch_spottarget.ops.evidence import Evidence
from torch_spottarget.tasks.link_model import LinkModel
from torch_spottarget.tasks.training import Shuffled

_FOLD_SHARE = 0.05
_NEW_ROWS_PER_STEP = 256
_ROWS_PER_STEP = 512


class Folds:
    """Evidence for training pairs, each taken from a graph that lacks its whole fold of links.

    That is how a held-out link sees the graph. With times, a fold is a stretch of links and sees
    only those before it. Rows are made as the steps ask for them, and reused.
    """

    def __init__(self, model: LinkModel, links: Links, negatives: Negatives, seed: int) -> None:
        self.model, self.links, self.negatives, self.seed = model, links, negatives, seed
        self.x = model.compared_features()
        self.size = max(1, min(int(_FOLD_SHARE * len(links)), max(4096, len(links) // 500)))
        self.capacity = min(40 * len(links), 200_000)
        self.order = Shuffled(len(links), seed, 3)
        self.rows, self.count, self.folds = torch.empty(0), 0, 0

    def batch(self, step: int, rng: torch.Generator) -> tuple[Tensor, Tensor]:
        wanted = min(self.capacity, _NEW_ROWS_PER_STEP * (step + 4))
        while self.count < wanted and self.folds < min(4 + step, 1000):
            rows = self._fold(self.folds)
            if not self.count:
                self.rows = torch.empty(self.capacity + 2 * self.size, rows.size(1))
            self.rows[self.count : self.count + len(rows)] = rows
            self.count, self.folds = self.count + len(rows), self.folds + 1
        rows = self.rows[torch.randint(self.count, (_ROWS_PER_STEP,), generator=rng)]
        return rows[:, 1:], rows[:, 0]

    def _fold(self, number: int) -> Tensor:
        links, rng = self.links, generator(self.seed, 4, number)
        if links.time is None:
            hidden = self.order.take(number * self.size, self.size)
            seen = torch.ones(len(links), dtype=torch.bool).index_fill_(0, hidden, False)
        else:
            by_time = links.time.argsort(stable=True)
            start = int(
                torch.randint(
                    len(links) // 2,
                    max(len(links) - self.size, len(links) // 2) + 1,
                    (),
                    generator=rng,
                )
            )
            hidden = by_time[start : start + 2 * self.size]
            seen = links.time < links.time[hidden[0]]
            hidden = hidden[torch.randperm(len(hidden), generator=rng)[: self.size]]
        positives = links[hidden]
        pairs = Links.cat([positives, self.negatives.draw(positives, rng)])
        evidence = Evidence(links[seen], self.model.num_nodes, self.model.directed, self.x)
        label = torch.arange(len(pairs)) < len(positives)
        return torch.cat([label[:, None], evidence(pairs.edge_index)], 1)
