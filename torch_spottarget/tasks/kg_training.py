"""The training steps of ``KGCompleter``, and ranking with it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_spottarget.graph.checks import check_choice
from torch_spottarget.graph.edge_set import EdgeSet
from torch_spottarget.graph.links import Links
from torch_spottarget.graph.rng import generator
from torch_spottarget.graph.threads import num_threads, spans, thread_map
from torch_spottarget.graph.triples import TripleIndex, invert, triple_set, with_inverses
from torch_spottarget.metrics.ranks import rank_metrics
from torch_spottarget.nn.one_shot_reasoner import OneShotReasoner
from torch_spottarget.ops.fusing import added
from torch_spottarget.ops.one_shot import Extractor
from torch_spottarget.tasks.distributed import ALONE, Team
from torch_spottarget.tasks.training import Shuffled, Training

T = TypeVar("T")


@dataclass(frozen=True)
class Queries:
    """How training queries are posed.

    Attributes:
        hide: ``"triple"``, or ``"pair"`` to hide every link between a query's head and its answer.
            That is the default where training pairs have other links and validation pairs none.
        focus: Repeats the queries of relations that validation holds far more often than training.
    """

    hide: str = "triple"
    focus: bool = True

    def __post_init__(self) -> None:
        check_choice("hide", self.hide, ("triple", "pair"))


def as_triples(links: Links) -> Tensor:
    assert links.edge_type is not None
    return torch.stack([links.edge_index[0], links.edge_type, links.edge_index[1]])


def map_batches(
    function: Callable[[Data, slice], T],
    extractor: Extractor,
    queries: Tensor,
    known: EdgeSet,
    team: Team = ALONE,
) -> list[T]:
    """``function`` of each batch and its place in ``queries``, on all threads. No gradients."""

    @torch.no_grad()
    def run(part: slice) -> T:
        return function(extractor(queries[:, part], known), part)

    parts = spans(queries.size(1), extractor.batch_size)
    return team.map(run, parts, num_threads() if extractor.device.type == "cpu" else 1)


class KGTask:
    """A :class:`~torch_spottarget.tasks.training.Task`. It never sees the test triples.

    A small share of the triples is hidden at a time, and asked for over the next few steps, which
    share what is counted from the remaining facts.
    """

    def __init__(
        self,
        model: OneShotReasoner,
        facts: TripleIndex,
        val: Tensor,
        extractor: Callable[[TripleIndex], Extractor],
        posing: Queries,
        training: Training,
        team: Team,
    ) -> None:
        self.model, self.facts, self.extractor, self.training = model, facts, extractor, training
        self.parameters, self.hide_pairs = list(model.parameters()), posing.hide == "pair"
        self.team, count = team, facts.num_relations
        self.known = triple_set(with_inverses(facts.triples, count))
        self.asked = _focused(facts.triples, val, count) if posing.focus else facts.triples
        self.order = Shuffled(2 * self.asked.size(1), training.seed, 1)
        self.batch_size = min(training.batch_size, max(1, facts.num_triples // 20))
        self.steps_per_round = max(1, min(facts.num_triples // 200, 4096) // self.batch_size)
        self.round = -1

        self.val = with_inverses(val, count)
        self.val_known = triple_set(with_inverses(torch.cat([facts.triples, val], 1), count))
        chosen = torch.randperm(self.val.size(1), generator=generator(training.seed, 2))
        self.val = self.val[:, chosen[: validation_size(training, self.batch_size)]]

    def step(self, number: int) -> float:
        round_, offset = divmod(number, self.steps_per_round)
        if round_ != self.round:
            self._hide(round_)
        size, on_cpu = self.batch_size, self.parameters[0].is_cpu
        queries = self.hidden[:, offset * size : (offset + 1) * size]
        own = self.team.share(queries.size(1))
        share = max(4, math.ceil((own.stop - own.start) / num_threads())) if on_cpu else size
        share = min(share, self.current.batch_size)
        shards = [
            (first, queries[:, first : min(first + share, own.stop)])
            for first in range(own.start, own.stop, share)
        ]
        results = thread_map(partial(self._shard, number), shards, num_threads() if on_cpu else 1)
        loss, *gradients = added(results) if results else [torch.zeros(())]
        for parameter, gradient in zip(self.parameters, gradients, strict=False):
            parameter.grad = gradient
        total = self.team.add_up(self.parameters, loss.item())
        torch.nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        return total

    def _hide(self, round_: int) -> None:
        total, count = self.batch_size * self.steps_per_round, self.asked.size(1)
        chosen = self.order.take(round_ * total, total)
        triples = self.asked[:, chosen % count]
        self.hidden = triples.where(chosen < count, invert(triples, self.facts.num_relations))
        self.round, self.current = (
            round_,
            self.extractor(self.facts.without(self.hidden, self.hide_pairs)),
        )

    def _shard(self, number: int, shard: tuple[int, Tensor]) -> tuple[Tensor, ...]:
        """Its share of the loss, and of each gradient."""
        index, queries = shard
        rng = generator(self.training.seed, 3, number, index) if self.parameters[0].is_cpu else None
        loss = (
            self.model.loss(self.current(queries, self.known), rng)
            * queries.size(1)
            / self.batch_size
        )
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return loss.detach(), *(gradient.contiguous() for gradient in gradients)

    def validate(self) -> float:
        ranks = map_batches(
            lambda batch, _: self.model.rank(batch).cpu(),
            self.extractor(self.facts),
            self.val,
            self.val_known,
            self.team,
        )
        return rank_metrics(torch.cat(ranks))["mrr"]


def validation_size(training: Training, batch_size: int) -> int:
    """The most queries that one validation asks, so that it takes a small share of the budget."""
    steps, seconds = training.max_steps or 0, training.time_limit
    return min(max(int(10 * seconds if seconds else steps * batch_size / 30), 64), 8192)


def _focused(train: Tensor, val: Tensor, num_relations: int) -> Tensor:
    have, want = (torch.bincount(part[1], minlength=num_relations).float() for part in (train, val))
    surely = (want - 2 * want.sqrt()) / want.sum()
    repeats = (surely / (have / have.sum()).clamp(min=1e-9)).round().clamp(1, 6).long()
    return train if repeats.max() == 1 else train.repeat_interleave(repeats[train[1]], 1)
