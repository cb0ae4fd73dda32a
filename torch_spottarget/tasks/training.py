"""The training loop of both estimators."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from torch_spottarget.graph.checks import check_count
from torch_spottarget.graph.rng import derive_seed, generator
from torch_spottarget.tasks.distributed import Team
from torch_spottarget.tasks.progress import Reporter

_CHECKPOINT_SECONDS = 10
_TRAINING_PER_CHECKPOINT = 50  # Saving takes at most a fiftieth of the time.


@dataclass(frozen=True)
class Training:
    """How a model is trained.

    Attributes:
        time_limit: Seconds for training and its validation.
        max_steps: The repeatable budget. With neither, it follows from the graph's size.
        seed: Fixes the split, the first weights and every batch.
        batch_size: Queries, or positive pairs, in a step.
        lr: The peak learning rate. It rises for 3% of the budget, and falls to 0 over the last 70%.
        weight_decay: AdamW's.
        validations: How often the model is validated, at equal shares of the budget.
        patience: Training stops after this many validations without a new best.
    """

    time_limit: float | None = None
    max_steps: int | None = None
    seed: int = 0
    batch_size: int = 32
    lr: float = 5e-3
    weight_decay: float = 0.0
    validations: int = 10
    patience: int = 6

    def __post_init__(self) -> None:
        for name in ("time_limit", "lr"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise ValueError(f"'{name}' must be a number above 0, got {value!r}")
        for name in ("max_steps", "batch_size", "validations", "patience"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        check_count("seed", self.seed, 0)


class Task(Protocol):
    """What an estimator hands to the loop."""

    @property
    def model(self) -> torch.nn.Module: ...

    def step(self, number: int) -> float:
        """Sets the gradients for a batch that depends on ``number`` alone; returns its loss.

        Both are those of the whole batch, on every rank.
        """

    def validate(self) -> float:
        """The validation metric, where higher is better."""


@dataclass
class Record:
    """How far training has come. With the tensors of a checkpoint, it is enough to go on."""

    step: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = field(default_factory=list)
    finished: bool = False

    @property
    def best(self) -> int:
        """The position of the best validation; of equals, the latest."""
        return max(range(len(self.history)), key=lambda i: (self.history[i]["val"], i), default=-1)


class Trainer:
    """Runs a task to the end of its budget, and leaves the best weights in its model.

    Args:
        checkpoint: Called now and then with the best weights so far, and the tensors of ``resume``.
        resume: The latest weights and the optimiser's state.
        team: Its first rank's clock and validations decide for all, so that they stop together.
    """

    def __init__(
        self,
        task: Task,
        settings: Training,
        record: Record,
        checkpoint: Callable[[dict[str, Tensor], dict[str, Tensor]], None] | None,
        resume: dict[str, Tensor],
        team: Team,
    ) -> None:
        self.task, self.settings, self.record, self.checkpoint = task, settings, record, checkpoint
        self.team, self.parameters = team, list(task.model.parameters())
        self.optimizer = torch.optim.AdamW(
            self.parameters, settings.lr, weight_decay=settings.weight_decay, fused=True
        )
        self.best = self._weights()
        if resume:
            self._restore(resume)

    def run(self, reporter: Reporter, on_validation: Callable[[Record], None] | None) -> None:
        record, settings = self.record, self.settings
        with torch.random.fork_rng(devices=[]):
            self._gradients()  # Compiles the kernels, which the time limit does not count.
            started = time.perf_counter() - record.seconds
            reserve, next_save, losses = 0.0, 0.0, []

            def clock() -> float:
                return time.perf_counter() - started

            while not record.finished:
                done = self._share_done(reserve)
                for group in self.optimizer.param_groups:
                    group["lr"] = settings.lr * min(1, 0.02 + done / 0.03, (1 - done) / 0.7 + 1e-3)
                losses.append(self._gradients())
                self.optimizer.step()
                record.step, record.seconds = record.step + 1, self.team.first(clock)

                done = self._share_done(reserve)
                if done * settings.validations >= len(record.history) + 1 - 1e-9 or done >= 1:
                    self._validate(sum(losses) / len(losses))
                    reserve, losses = self.team.first(clock) - record.seconds, []
                    record.seconds += reserve
                    record.history[-1]["seconds"] = record.seconds
                    stale = len(record.history) - 1 - record.best >= settings.patience
                    record.finished = stale or done >= 1 or self._share_done(0) >= 1
                    if on_validation:
                        on_validation(record)
                reporter.update(done, record)
                if self.checkpoint and not record.finished and record.seconds >= next_save:
                    self.checkpoint(self.best if record.history else self._weights(), self._state())
                    cost = clock() - record.seconds
                    next_save = record.seconds + max(
                        _CHECKPOINT_SECONDS, _TRAINING_PER_CHECKPOINT * cost
                    )
        self.task.model.load_state_dict(self.best)
        self.task.model.eval()

    def _share_done(self, reserve: float) -> float:
        """Of the budget, where ``reserve`` seconds are kept for the last validation."""
        limit, steps = self.settings.time_limit, self.settings.max_steps
        by_time = self.record.seconds / max(limit - 1.2 * reserve, 1e-9) if limit else 0
        return min(1, max(by_time, self.record.step / steps if steps else 0))

    def _gradients(self) -> float:
        torch.manual_seed(derive_seed(self.settings.seed, self.record.step))
        self.task.model.train()
        self.optimizer.zero_grad()
        loss = self.task.step(self.record.step)
        if not math.isfinite(loss):
            raise FloatingPointError(f"training diverged at step {self.record.step}: lower 'lr'")
        return loss

    def _validate(self, loss: float) -> None:
        self.task.model.eval()
        history, metric = self.record.history, self.team.gather(self.task.validate())[0]
        history.append({"step": self.record.step, "loss": loss, "val": metric})
        if self.record.best == len(history) - 1:
            self.best = self._weights()

    def _weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.task.model.state_dict().items()}

    def _state(self) -> dict[str, Tensor]:
        out = {f"latest/{name}": value for name, value in self._weights().items()}
        for index, state in self.optimizer.state_dict()["state"].items():
            out |= {f"adam/{index}/{name}": value for name, value in state.items()}
        return out

    def _restore(self, tensors: dict[str, Tensor]) -> None:
        latest, state = {}, dict[int, dict[str, Any]]()
        for key, value in tensors.items():
            kind, name = key.split("/", 1)
            if kind == "latest":
                latest[name] = value
            else:
                state.setdefault(int(name.split("/")[0]), {})[name.split("/")[1]] = value
        self.task.model.load_state_dict(latest)
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})


class Shuffled:
    """Endless passes over ``range(size)``, each in a new order, that can be entered anywhere."""

    def __init__(self, size: int, *seed: int) -> None:
        self.size, self.seed, self._epoch = size, seed, -1

    def take(self, start: int, count: int) -> Tensor:
        """``count`` items from the position ``start``, and at most one pass."""
        epoch, offset = divmod(start, self.size)
        if epoch != self._epoch:
            self._epoch = epoch
            self._order = torch.randperm(self.size, generator=generator(*self.seed, epoch))
        count = min(count, self.size)
        head = self._order[offset : offset + count]
        return (
            head
            if len(head) == count
            else torch.cat([head, self.take(start + len(head), count - len(head))])
        )
