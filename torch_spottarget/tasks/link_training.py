"""The training steps of ``LinkPredictor``."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.sampler import EdgeSamplerInput

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.graph.links import Links
from torch_spottarget.graph.rng import generator
from torch_spottarget.graph.stores import EDGE, NODE
from torch_spottarget.leakage.negatives import Negatives
from torch_spottarget.leakage.splits import distinct
from torch_spottarget.loader.sampler import SpotTargetSampler
from torch_spottarget.metrics.pairs import pair_metrics
from torch_spottarget.ops.enclosing import Enclosures
from torch_spottarget.ops.evidence import Evidence
from torch_spottarget.tasks.link_model import PARTS, LinkModel, Scorer, message_graph
from torch_spottarget.tasks.training import Shuffled, Training

_FOLD_SHARE = 0.05
_NEW_ROWS_PER_STEP = 256
_ROWS_PER_STEP = 512
_NETWORK_WEIGHTS = (0.1, 0.25, 0.5, 1.0, 2.0, 5.0)


class LinkTask:
    """A :class:`~torch_spottarget.tasks.training.Task`. Only ``validate`` reads held-out links."""

    def __init__(self, model: LinkModel, graph: NamedGraph, training: Training) -> None:
        self.model, self.training, self.device = model, training, model.blend.device
        self.links = links = graph.splits["train"]
        self.negatives = Negatives(links, *graph.sides, graph.undirected)
        self.order = Shuffled(len(links), training.seed, 1)
        settings = model.settings
        if settings.model == "seal":
            self.enclosures = Enclosures(links, graph.num_nodes)
        else:
            self.sampler = SpotTargetSampler(
                message_graph(links, graph.num_nodes, graph.directed),
                settings.fanout,
                settings.degree_threshold,
                time_attr=None if links.time is None else "edge_time",
                num_relations=1 if graph.directed else None,
            )
        if model.evidence is not None:
            self.folds = Folds(model, links, self.negatives, training.seed)

        most = 500 + int(50 * training.time_limit) if training.time_limit else 10_000
        chosen = [
            part.edge_index[
                :, torch.randperm(len(part), generator=generator(training.seed, 2))[:most]
            ]
            for part in (graph.splits["val"], graph.negatives["val"])
        ]
        self.val_pairs, self.val_sizes = torch.cat(chosen, 1), [part.size(1) for part in chosen]
        self.val_rows: Tensor | None = None
        self.scorer = Scorer(model, links)

    def step(self, number: int) -> float:
        size = self.training.batch_size
        positives = self.links[self.order.take(number * size, size)]
        pairs = Links.cat([positives, self.negatives.draw(positives, torch.default_generator)])
        label = (torch.arange(len(pairs), device=self.device) < len(positives)).float()
        loss = F.binary_cross_entropy_with_logits(self._network(pairs), label)
        if self.model.evidence is not None:
            rows, label = (part.to(self.device) for part in self.folds.batch(number))
            if number == 0:
                self.model.evidence.standardize(rows)
            loss = loss + F.binary_cross_entropy_with_logits(self.model.evidence(rows), label)
        loss.backward()
        return loss.item()

    def _network(self, pairs: Links) -> Tensor:
        model = self.model
        if model.settings.model == "seal":
            return model.classify(self.enclosures, pairs)
        # The negatives are no edges, so the sampler hides nothing for them.
        relation = torch.zeros(len(pairs), dtype=torch.long) if model.directed else None
        inputs = EdgeSamplerInput(None, *pairs.edge_index, time=pairs.time)
        out = self.sampler.sample_from_edges(inputs, relation=relation)
        extra = {}
        if model.settings.model == "gcn" and pairs.time is None:
            hidden = self.sampler.rule.hidden(EDGE, replace(pairs, edge_type=relation))[EDGE]
            # A batch that spans two passes may hold a link twice.
            lost = torch.bincount(
                hidden[distinct(hidden, None)].edge_index[1], None, model.num_nodes
            )
            degree = self.sampler.rule.degree[NODE][out.node] - lost[out.node]
            extra = {"degree": degree.to(self.device)}
        edge_index, n_id = torch.stack([out.row, out.col]).to(self.device), out.node.to(self.device)
        z = model.encode(edge_index, n_id, out.num_sampled_nodes, out.num_sampled_edges, **extra)
        return model.decode(z, out.metadata[1].to(self.device))

    def validate(self) -> float:
        self.scorer.forget_weights()
        network = self.scorer.network(self.val_pairs)
        if self.model.evidence is None:
            return self._auc(network)
        if self.val_rows is None:
            self.val_rows = self.scorer.rows(self.val_pairs)
        parts = torch.cat([network[:, None], self.scorer.from_rows(self.val_rows)], 1)

        # The evidence alone, unless the network helps or a plain heuristic wins, by more than luck.
        alone, noise = torch.eye(len(PARTS)), self.val_sizes[0] ** -0.5
        options = [(alone[1], 0.0), *((row, 0.1 * noise) for row in (alone[0], *alone[2:]))]
        options += [((alone[1] + w * alone[0]) / (1 + w), 0.03 * noise) for w in _NETWORK_WEIGHTS]
        scored = [(self._auc(parts @ blend), margin, blend) for blend, margin in options]
        auc, _, blend = max(scored, key=lambda option: option[0] - option[1])
        self.model.blend.copy_(blend)
        return auc

    def _auc(self, scores: Tensor) -> float:
        return pair_metrics(*scores.split(self.val_sizes))["auc"]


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

    def batch(self, step: int) -> tuple[Tensor, Tensor]:
        wanted = min(self.capacity, _NEW_ROWS_PER_STEP * (step + 4))
        while self.count < wanted and self.folds < min(4 + step, 1000):
            rows = self._fold(self.folds)
            if not self.count:
                self.rows = torch.empty(self.capacity + 2 * self.size, rows.size(1))
            self.rows[self.count : self.count + len(rows)] = rows
            self.count, self.folds = self.count + len(rows), self.folds + 1
        rows = self.rows[torch.randint(self.count, (_ROWS_PER_STEP,))]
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
