"""What ``LinkPredictor`` and ``KGCompleter`` share: fitting, evaluating and saving."""

import os
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.datasets.reader import read_graph
from torch_spottarget.graph.checks import check_choice
from torch_spottarget.graph.links import Links
from torch_spottarget.tasks.answering import Answering
from torch_spottarget.tasks.distributed import Team, own_device
from torch_spottarget.tasks.progress import Reporter
from torch_spottarget.tasks.results import Evaluation, Summary
from torch_spottarget.tasks.runs import RunWriter, check_free, fingerprint, holds_run, read_run
from torch_spottarget.tasks.settings import build, checked, from_json, to_json
from torch_spottarget.tasks.splitting import Splitting, split_graph
from torch_spottarget.tasks.training import Record, Task, Trainer, Training


class Estimator(Answering):
    """The base of both estimators.

    Args:
        preset: The name of a paper's settings, from ``presets``.
        device: Where the model runs.
        **settings: Any field of the dataclasses in ``groups``. The rest follow from the graph.

    Attributes:
        settings: After ``fit``, every setting by name.
        graph: After ``fit``, the graph with its splits.
        model: After ``fit``, the torch module.
        record: After ``fit``, the steps, the seconds and the validations.
    """

    groups: ClassVar[tuple[Any, ...]] = (Splitting, Training)
    presets: ClassVar[dict[str, dict[str, Any]]] = {}
    metric: ClassVar[str]

    def __init__(
        self, *, preset: str | None = None, device: torch.device | str = "cpu", **settings: Any
    ) -> None:
        if preset is not None:
            check_choice("preset", preset, self.presets)
        self.device = _device(device)
        given = {name: value for name, value in settings.items() if value is not None}
        self._given = self._checked(self.presets.get(preset or "", {}) | given)
        self.settings: dict[str, Any] = {}
        self.record = Record()
        self._graph, self._cache = None, {}
        self.model: Any = None

    @cached_property
    def team(self) -> Team:
        """The ranks that share ``fit`` and ``evaluate``: under ``torchrun``, all of them."""
        return Team.join()

    def group(self, kind: Any) -> Any:
        """The settings of one of the dataclasses in ``groups``."""
        return build(kind, self.settings)

    def fit(
        self,
        graph: Any,
        time_limit: float | None = None,
        max_steps: int | None = None,
        *,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
        overwrite: bool = False,
        progress: bool = True,
        on_validation: Callable[[Record], None] | None = None,
        **settings: Any,
    ) -> Self:
        """Splits the graph if need be, trains, and keeps the weights that validate best.

        Args:
            graph: What :func:`read_graph` returns, or anything that it reads.
            time_limit: Seconds for training and its validation.
            max_steps: A budget that repeats exactly. With neither, the graph's size sets one.
            out: A folder to save the run to, with checkpoints on the way.
            resume: Goes on from the checkpoint in ``out``, if there is one, with its settings.
            overwrite: Replaces a run in ``out``.
            progress: Shows a bar and the validations on stderr.
            on_validation: Called after each validation. It may raise, to stop.
            **settings: Added to those of the constructor.
        """
        budget = {"time_limit": time_limit, "max_steps": max_steps}
        given = self._given | self._checked(settings | budget)
        if resume and out is None:
            raise ValueError("'resume' needs 'out', the folder of the run")
        source, team, folder = read_graph(graph), self.team, None if out is None else Path(out)
        tensors = self._begin(source, given, folder, resume, overwrite)
        writer = RunWriter(folder, self.graph) if folder and team.rank == 0 else None

        def checkpoint(weights: dict[str, Tensor], state: dict[str, Tensor]) -> None:
            if writer:
                writer.write(self._manifest(), weights, state)

        if not self.record.finished:
            parts = self.task(), self.group(Training), self.record, checkpoint if writer else None
            with Reporter(progress and team.rank == 0, self.metric) as reporter:
                for line in (repr(self.graph), *self.graph.notes):
                    reporter.say(line)
                Trainer(*parts, tensors, team).run(reporter, on_validation)
            team.first(lambda: checkpoint(self.model.state_dict(), {}))
        return self

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes a run that :func:`load` opens without the source files. Only rank 0 writes."""
        if self.team.rank == 0:
            check_free(Path(path), overwrite)
            RunWriter(Path(path), self.graph).write(self._manifest(), self.model.state_dict(), {})

    def summary(self) -> Summary:
        """What was trained, for how long, and how it validated on the way."""
        history = self.record.history
        return Summary(
            estimator=type(self).__name__,
            graph=repr(self.graph),
            metric=self.metric,
            validation=history[self.record.best]["val"] if history else None,
            steps=self.record.step,
            seconds=self.record.seconds,
            history=history,
            settings=self._manifest()["settings"],
            notes=self.graph.notes,
        )

    def evaluate(self, split: str = "test", graph: Any = None) -> Evaluation:
        """Scores a held-out split, ``"test"`` or ``"val"``, beside simple baselines.

        Args:
            graph: For ``KGCompleter``: other data to score on, whose entities may all be new.
        """
        split = {"valid": "val", "validation": "val"}.get(split, split)
        check_choice("split", split, ("val", "test"))
        if graph is not None:
            return self.on(graph).evaluate(split)
        if split not in self.graph.splits:
            raise ValueError(f"'split' is {split!r}, and the data came without one")
        kept = split == "test" and self.settings["keep_val"]
        out = self._evaluate(split, self.graph.links(*("train", "val")[: 1 + kept]))
        out["protocol"] = {
            "split": split,
            "links": len(self.graph.splits[split]),
            "message_graph": "training and validation links" if kept else "training links",
            "keep_val": kept,
            **out["protocol"],
            "ties": "mean rank",
            "notes": self.graph.notes,
        }
        return out

    def on(self, graph: Any) -> Self:
        """This model on another graph."""
        raise ValueError(
            f"a {type(self).__name__} answers only on the graph that it was trained on"
        )

    def prepare(self, source: NamedGraph, **settings: Any) -> None:
        """What ``fit`` does first: fixes the splits and the settings, and makes new weights."""
        given = self._given | self._checked(settings)
        self._check_kind(source)
        seed = build(Training, given).seed
        graph = split_graph(source, build(Splitting, given), seed)
        chosen = self._defaults(graph, given) | given
        settings = {k: v for kind in self.groups for k, v in asdict(build(kind, chosen)).items()}
        self.restore(settings, self._complete(graph, settings), Record())

    def restore(
        self, settings: dict[str, Any], graph: NamedGraph, record: Record, weights: Any = None
    ) -> None:
        """Takes on a state, with new weights unless they are given."""
        self.settings = {k: from_json(v) for k, v in settings.items()}
        self._graph, self.record, self._cache = graph, record, {}
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.settings["seed"])
            self.model = self._new_model(fresh=weights is None).to(self.device).eval()
        if weights is not None:
            self.model.load_state_dict(weights)

    def _begin(
        self,
        source: NamedGraph,
        given: dict[str, Any],
        folder: Path | None,
        resume: bool,
        overwrite: bool,
    ) -> dict[str, Tensor]:
        """Gives all ranks the state of the first, and returns the tensors to resume from."""

        def begin() -> tuple[Any, ...]:
            tensors = {}
            if resume and folder is not None and holds_run(folder):
                tensors = self._resume(folder, source, given)
            else:
                if folder is not None:
                    check_free(folder, overwrite)
                self.prepare(source, **given)
            weights = {name: value.cpu() for name, value in self.model.state_dict().items()}
            return self.settings, self.record, weights, tensors

        settings, record, weights, tensors = self.team.first(begin)
        if self.team.rank:
            self.restore(settings, self._split(source, settings), record, weights)
        if self.team.size > 1:
            own = fingerprint(self.graph), {name: to_json(v) for name, v in given.items()}
            if any(other != own for other in self.team.gather(own)):
                raise ValueError("the ranks were given different data or settings")
        return tensors

    def _split(self, source: NamedGraph, settings: dict[str, Any]) -> NamedGraph:
        graph = split_graph(source, build(Splitting, settings), settings["seed"])
        return self._complete(graph, settings)

    def _resume(self, folder: Path, source: NamedGraph, given: dict[str, Any]) -> dict[str, Tensor]:
        manifest, graph, weights, tensors = read_run(folder)
        saved = {name: from_json(value) for name, value in manifest["settings"].items()}
        changed = [k for k, v in given.items() if k in saved and to_json(v) != to_json(saved[k])]
        if manifest["estimator"] != type(self).__name__ or changed:
            what = f"{changed[0]}={saved[changed[0]]}" if changed else f"a {manifest['estimator']}"
            raise ValueError(
                f"the run in {folder} was started with {what}, and goes on only with that"
            )
        if fingerprint(self._split(source, saved)) != fingerprint(graph):
            raise ValueError(
                f"the run in {folder} was started on other data, and goes on only with that"
            )
        self.restore(saved, graph, Record(**manifest["record"]), weights)
        return tensors

    def _manifest(self) -> dict[str, Any]:
        settings = {name: to_json(value) for name, value in self.settings.items()}
        return {
            "estimator": type(self).__name__,
            "settings": settings,
            "record": asdict(self.record),
        }

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        return checked(settings, self.groups, type(self).__name__)

    # What a subclass provides.

    def _check_kind(self, graph: NamedGraph) -> None:
        raise NotImplementedError

    def _defaults(self, graph: NamedGraph, given: dict[str, Any]) -> dict[str, Any]:
        """The settings that follow from the training graph's size and shape."""
        raise NotImplementedError

    def _complete(self, graph: NamedGraph, settings: dict[str, Any]) -> NamedGraph:
        """Adds whatever else is to be fixed with the splits."""
        return graph

    def _new_model(self, fresh: bool) -> torch.nn.Module:
        raise NotImplementedError

    def task(self) -> Task:
        """The training steps and the validation, once the estimator is prepared."""
        raise NotImplementedError

    def _evaluate(self, split: str, seen: Links) -> Evaluation:
        raise NotImplementedError


def _device(device: torch.device | str) -> torch.device:
    try:
        return torch.empty(0, device=own_device(torch.device(device))).device
    except (RuntimeError, AssertionError, ImportError, AttributeError) as error:
        reason = str(error).split("\n")[0][:200]
        raise ValueError(f"'device' is {str(device)!r}, which cannot be used: {reason}") from error
