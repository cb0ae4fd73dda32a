"""The training steps of ``LinkPredictor``."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.sampler import EdgeSamplerInput

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.graph.links import Links
from torch_spottarget.graph.rng import generator
from torch_spottarget.graph.stores import EDGE, NODE
from torch_spottarget.leakage.negatives import Negatives
from torch_spottarget.leakage.splits import distinct
from torch_spottarget.loader.sampler import SpotTargetSampler
from torch_spottarget.metrics.pairs import pair_metrics
from torch_spottarget.ops.devices import kernels
from torch_spottarget.ops.enclosing import Enclosures
from torch_spottarget.ops.traversal import hop_order
from torch_spottarget.tasks.distributed import Team
from torch_spottarget.tasks.link_folds import Folds
from torch_spottarget.tasks.link_model import PARTS, LinkModel, message_graph
from torch_spottarget.tasks.link_scoring import Scorer
from torch_spottarget.tasks.training import Shuffled, Training

_NETWORK_WEIGHTS = (0.1, 0.25, 0.5, 1.0, 2.0, 5.0)


class LinkTask:
    """A :class:`~torch_spottarget.tasks.training.Task`. Only ``validate`` reads held-out links."""

    def __init__(self, model: LinkModel, graph: NamedGraph, training: Training, team: Team) -> None:
        self.model, self.training, self.device = model, training, model.blend.device
        self.team, self._sampling = team, ThreadPoolExecutor(1)
        self._ahead: dict[int, Future[tuple[Any, ...]]] = {}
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
        self.scorer = Scorer(model, links, team)

    def step(self, number: int) -> float:
        (batch, label, evidence, rng), model = self._take(number), self.model
        torch.set_rng_state(rng)  # Dropout goes on where sampling left off.
        terms = []
        if len(label):
            terms.append((self._network(batch), label, batch.num_pairs))
        if model.evidence is not None:
            rows, label = (part.to(self.device) for part in evidence)
            if number == 0:
                model.evidence.standardize(rows)
            own = self.team.share(len(rows))
            terms.append((model.evidence(rows[own]), label[own], len(rows)))
        loss = torch.zeros((), device=self.device, requires_grad=True)
        for logits, label, total in terms:
            error = F.binary_cross_entropy_with_logits(logits, label.to(logits), reduction="sum")
            loss = loss + error / total
        loss.backward()
        return self.team.add_up(list(model.parameters()), loss.item())

    def _take(self, number: int) -> tuple[Any, ...]:
        """While a GPU works on one batch, a thread samples the next."""
        if kernels(self.device) == "numba":
            return self._sample(number)
        self._ahead = {
            n: self._ahead.get(n) or self._sampling.submit(self._sample, n)
            for n in (number, number + 1)
        }
        return self._ahead[number].result()

    def _sample(self, number: int) -> tuple[Any, ...]:
        """All of a step's work on the CPU: this rank's batch and labels, and the evidence."""
        size, rng = self.training.batch_size, generator(self.training.seed, number)
        positives = self.links[self.order.take(number * size, size)]
        pairs = Links.cat([positives, self.negatives.draw(positives, rng)])
        own, batch = self.team.share(len(pairs)), Data()
        label = torch.arange(len(pairs))[own] < len(positives)
        if self.model.settings.model != "seal":
            batch = self._neighborhood(pairs, rng)
            batch = batch if self.team.size == 1 else _needed_by(batch, own)
        elif len(label):
            batch = self.model.enclose(self.enclosures, pairs[own])
        batch.num_pairs = len(pairs)
        evidence = None if self.model.evidence is None else self.folds.batch(number, rng)
        return batch, label, evidence, rng.get_state()

    def _neighborhood(self, pairs: Links, rng: torch.Generator) -> Data:
        model = self.model
        # The negatives are no edges, so the sampler hides nothing for them.
        relation = torch.zeros(len(pairs), dtype=torch.long) if model.directed else None
        inputs = EdgeSamplerInput(None, *pairs.edge_index, time=pairs.time)
        out = self.sampler.sample_from_edges(inputs, relation=relation, generator=rng)
        batch = Data(edge_index=torch.stack([out.row, out.col]), n_id=out.node)
        batch.pairs, batch.hops = out.metadata[1], (out.num_sampled_nodes, out.num_sampled_edges)
        if model.settings.model == "gcn" and pairs.time is None:
            hidden = self.sampler.rule.hidden(EDGE, replace(pairs, edge_type=relation))[EDGE]
            # A batch that spans two passes may hold a link twice.
            lost = torch.bincount(
                hidden[distinct(hidden, None)].edge_index[1], None, model.num_nodes
            )
            batch.degree = self.sampler.rule.degree[NODE][out.node] - lost[out.node]
        return batch

    def _network(self, batch: Data) -> Tensor:
        if self.model.settings.model == "seal":
            return self.model.classify(batch)
        batch = batch.to(self.device)
        z = self.model.encode(batch.edge_index, batch.n_id, *batch.hops, degree=batch.get("degree"))
        return self.model.decode(z, batch.pairs)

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


def _needed_by(batch: Data, own: slice) -> Data:
    """The part of a sampled batch from which messages reach some of its pairs."""
    roots, pairs = batch.pairs[:, own].unique(return_inverse=True)
    order = hop_order(batch.edge_index.flip(0), roots, len(batch.n_id), len(batch.hops[1]))
    node = order.node[: order.num_nodes[-1]]
    out = Data(edge_index=order.edge_index.flip(0), n_id=batch.n_id[node], pairs=pairs)
    out.hops = [np.diff(n, prepend=0).tolist() for n in (order.num_nodes, order.num_edges)]
    out.degree = batch.degree[node] if "degree" in batch else None
    return out
