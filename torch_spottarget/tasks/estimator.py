"""What ``LinkPredictor`` and ``KGCompleter`` share: settings, fitting, saving, named answers."""

import difflib
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.datasets.reader import read_graph
from torch_spottarget.graph.checks import check_choice, check_count
from torch_spottarget.graph.links import Links
from torch_spottarget.metrics.ranks import check_scores
from torch_spottarget.tasks.distributed import Team, own_device
from torch_spottarget.tasks.progress import Reporter
from torch_spottarget.tasks.results import Evaluation, Predictions, Summary
from torch_spottarget.tasks.runs import RunWriter, check_free, fingerprint, holds_run, read_run
from torch_spottarget.tasks.splitting import Splitting, split_graph
from torch_spottarget.tasks.training import Record, Task, Trainer, Training


class Estimator:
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
        self._graph: NamedGraph | None = None
        self._cache: dict[Any, Any] = {}
        self.model: Any = None

    @property
    def graph(self) -> NamedGraph:
        if self._graph is None:
            raise ValueError(f"this {type(self).__name__} has not been trained: call fit() first")
        return self._graph

    @cached_property
    def team(self) -> Team:
        """The ranks that share ``fit`` and ``evaluate``: under ``torchrun``, all of them."""
        return Team.join()

    def group(self, kind: Any) -> Any:
        """The settings of one of the dataclasses in ``groups``."""
        return _build(kind, self.settings)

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
        writer = RunWriter(folder, self.graph, True) if folder and team.rank == 0 else None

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
            writer = RunWriter(Path(path), self.graph, overwrite)
            writer.write(self._manifest(), self.model.state_dict(), {})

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

    def predict(
        self,
        source: Any = None,
        relation: Any = None,
        k: int = 10,
        *,
        target: Any = None,
        candidates: Iterable[Any] | None = None,
    ) -> Predictions:
        """The ``k`` likeliest new links from ``source``, or into ``target``, by all known links.

        Args:
            source: A node's name. Give this or ``target``.
            relation: A relation's name, in a knowledge graph.
            k: Fewer come back if there are fewer candidates.
            target: A node's name.
            candidates: The names to choose from. Defaults to all.
        """
        check_count("k", k)
        if (source is None) == (target is None):
            raise ValueError("give one of 'source' and 'target'; score() rates a given pair")
        graph, side = self.graph, int(source is None)
        names = graph.vocabularies
        node = names[side].id(target if side else source, "target" if side else "source")
        relation_id, others = self._relation_id(relation), None
        if candidates is not None:
            listed = [candidates] if isinstance(candidates, str) else candidates
            chosen = sorted({names[1 - side].id(name, "candidates") for name in listed})
            others = torch.tensor(chosen, dtype=torch.long)
        others, scores = self._rank(node, relation_id, side, others, k)
        check_scores(scores)
        close = (
            (scores >= scores.topk(min(k, len(scores))).values[-1:]).nonzero().view(-1)
            if len(scores)
            else others
        )
        best = close[scores[close].argsort(descending=True, stable=True)[:k]]
        ends = torch.stack([torch.full_like(best, node), others[best]])
        relations = None if relation_id is None else torch.full_like(best, relation_id)
        return self._named(Links(ends.flip(0) if side else ends, relations), scores[best])

    def score(self, links: Iterable[Sequence[Any]]) -> Predictions:
        """Rates ``(source, target)`` pairs, or ``(source, relation, target)`` triples, by name.

        Links that are already known are rated with all of those hidden from the model.
        """
        rows, width = [tuple(row) for row in links], 2 if self.graph.relations is None else 3
        if any(len(row) != width for row in rows):
            raise ValueError(f"each of 'links' must hold {width} names")
        if not rows:
            return Predictions()
        source, target = self.graph.vocabularies
        ends = [[source.id(row[0], "source"), target.id(row[-1], "target")] for row in rows]
        relations = (
            torch.tensor([self._relation_id(row[1]) for row in rows]) if width == 3 else None
        )
        asked = Links(torch.tensor(ends).t().contiguous(), relations)
        return self._named(asked, self._score(asked))

    def answer(
        self,
        queries: Iterable[Mapping[str, Any]],
        k: int = 10,
        *,
        candidates: Iterable[Any] | None = None,
        explain: bool = False,
    ) -> Predictions:
        """Answers many queries, in order: by :meth:`score` if both ends are given, else by
        :meth:`predict`.

        Args:
            queries: Names under ``source``, ``relation`` and ``target``.
            explain: Adds the paths behind each answer, in a knowledge graph.
        """
        rows = [[query.get(key) for key in ("source", "relation", "target")] for query in queries]
        for _, relation, _ in rows:
            self._relation_id(relation)
        step = 2 if self.graph.relations is None else 1
        rated = iter(self.score(row[::step] for row in rows if None not in row[::2]))
        names = candidates if candidates is None or isinstance(candidates, str) else [*candidates]
        out = Predictions()
        for source, relation, target in rows:
            if source is None or target is None:
                found = self.predict(source, relation, k, target=target, candidates=names)
            else:
                found = Predictions([next(rated)])
            side = "target" if source is None else "source"
            out += self.explain(found, side=side) if explain else found
        return out

    def explain(
        self, predictions: Predictions, paths: int = 3, side: str = "source"
    ) -> Predictions:
        """Adds the paths behind each answer."""
        raise ValueError("'explain' needs a knowledge graph: a pair's score follows no paths")

    def _named(self, links: Links, scores: Tensor) -> Predictions:
        if "degree" not in self._cache:
            self._cache["degree"] = self.graph.degree(self.graph.links())
        names, out = self.graph.columns(links), Predictions()
        alone = (self._cache["degree"][links.edge_index] == 0).t().tolist()
        for i, score in enumerate(scores.tolist()):
            row = {
                key: names[key][i] if key in names else None
                for key in ("source", "relation", "target")
            }
            lonely = [
                row[key] for key, flag in zip(("source", "target"), alone[i], strict=True) if flag
            ]
            note = {"note": " and ".join(map(repr, lonely)) + " has no edges"} if lonely else {}
            out.append(row | {"score": score} | note)
        return out

    def prepare(self, source: NamedGraph, **settings: Any) -> None:
        """What ``fit`` does first: fixes the splits and the settings, and makes new weights."""
        given = self._given | self._checked(settings)
        self._check_kind(source)
        seed = _build(Training, given).seed
        graph = split_graph(source, _build(Splitting, given), seed)
        chosen = self._defaults(graph, given) | given
        settings = {k: v for kind in self.groups for k, v in asdict(_build(kind, chosen)).items()}
        self.restore(settings, self._complete(graph, settings), Record())

    def restore(
        self, settings: dict[str, Any], graph: NamedGraph, record: Record, weights: Any = None
    ) -> None:
        """Takes on a state, with new weights unless they are given."""
        self.settings = {k: _from_json(v) for k, v in settings.items()}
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
            own = fingerprint(self.graph), {name: _to_json(v) for name, v in given.items()}
            if any(other != own for other in self.team.gather(own)):
                raise ValueError("the ranks were given different data or settings")
        return tensors

    def _split(self, source: NamedGraph, settings: dict[str, Any]) -> NamedGraph:
        graph = split_graph(source, _build(Splitting, settings), settings["seed"])
        return self._complete(graph, settings)

    def _resume(self, folder: Path, source: NamedGraph, given: dict[str, Any]) -> dict[str, Tensor]:
        manifest, graph, weights, tensors = read_run(folder)
        saved = {name: _from_json(value) for name, value in manifest["settings"].items()}
        changed = [k for k, v in given.items() if k in saved and _to_json(v) != _to_json(saved[k])]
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
        settings = {name: _to_json(value) for name, value in self.settings.items()}
        return {
            "estimator": type(self).__name__,
            "settings": settings,
            "record": asdict(self.record),
        }

    def _checked(self, settings: dict[str, Any]) -> dict[str, Any]:
        known = [field.name for kind in self.groups for field in fields(kind)]
        for name in settings.keys() - known:
            close = difflib.get_close_matches(name, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {', '.join(known)}."
            raise ValueError(f"a {type(self).__name__} has no setting {name!r}. {hint}")
        settings = {name: value for name, value in settings.items() if value is not None}
        for kind in self.groups:
            _build(kind, settings)
        return settings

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
        raise NotImplementedError

    def _evaluate(self, split: str, seen: Links) -> Evaluation:
        raise NotImplementedError

    def _relation_id(self, relation: Any) -> int | None:
        raise NotImplementedError

    def _rank(
        self, node: int, relation: Any, side: int, others: Tensor | None, k: int
    ) -> tuple[Tensor, Tensor]:
        """Ascending nodes that are not linked to ``node`` yet, and their scores: the best ``k``
        of ``others``, or of all, are among them."""
        raise NotImplementedError

    def _score(self, links: Links) -> Tensor:
        raise NotImplementedError


def _build(kind: Any, settings: dict[str, Any]) -> Any:
    values = {field.name: settings[field.name] for field in fields(kind) if field.name in settings}
    for name, value in values.items():
        default = kind.__dataclass_fields__[name].default
        one_each = name.endswith("_ratio") and not isinstance(value, str | dict)
        expected = type(default) if isinstance(default, str | bool) else Real
        if not (value is None or one_each or isinstance(value, expected)):
            raise ValueError(f"'{name}' cannot be {value!r}")
    return kind(**values)


def _to_json(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return "inf" if value == math.inf else list(value) if isinstance(value, tuple) else value


def _from_json(value: Any) -> Any:
    return math.inf if isinstance(value, str) and value == "inf" else value


def _device(device: torch.device | str) -> torch.device:
    try:
        return torch.empty(0, device=own_device(torch.device(device))).device
    except (RuntimeError, AssertionError, ImportError, AttributeError) as error:
        reason = str(error).split("\n")[0][:200]
        raise ValueError(f"'device' is {str(device)!r}, which cannot be used: {reason}") from error
