"""Bi-level search: the predictor with the sampler frozen, then the sampler with it frozen."""

import hashlib
import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
import torch
from filelock import FileLock
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.datasets.reader import read_graph
from torch_spottarget.graph.checks import check_count
from torch_spottarget.graph.rng import derive_seed
from torch_spottarget.leakage.tabular import Rows, Tabular
from torch_spottarget.metrics.ranks import NaNScore
from torch_spottarget.nn.architecture import CHOICES
from torch_spottarget.tasks.distributed import ALONE
from torch_spottarget.tasks.kg_completer import KGCompleter
from torch_spottarget.tasks.kg_training import validation_size
from torch_spottarget.tasks.progress import Reporter
from torch_spottarget.tasks.ratio_search import tune_ratios
from torch_spottarget.tasks.runs import check_free, fingerprint
from torch_spottarget.tasks.training import Record, Training

JOURNAL = "search.jsonl"
SPACE: dict[str, Any] = {
    **CHOICES,
    **dict.fromkeys(("shortcut", "concat"), (False, True)),
    "channels": (16, 32, 48, 64, 128, 256),
    "num_layers": (3, 4, 5, 6, 8, 10),
    "dropout": (0.0, 0.1, 0.2),
    "lr": (1e-3, 2e-3, 4e-3, 5e-3, 1e-2),
}
_TRIALS, _FINAL = 0.45, 0.45  # Shares of the budget. The ratios get the rest.
_LUCK = 0.25  # About the spread of one query's reciprocal rank between two similar models.


class Search(Tabular, dict[str, Any]):
    """``trials``, the ``best`` choices, and ``ratios``: sizes and MRR around stage two."""

    def tables(self) -> dict[str, Rows]:
        trials = [
            [
                number,
                row["state"],
                row["mrr"],
                ", ".join(f"{k}={v}" for k, v in row["changes"].items()),
            ]
            for number, row in enumerate(self["trials"])
        ]
        stages = [
            [name, row["nodes"], row["triples"], row["mrr"]] for name, row in self["ratios"].items()
        ]
        return {
            "Predictors": (["trial", "state", "validation MRR", "changes to the defaults"], trials),
            "Subgraphs": (["", "mean nodes", "mean triples", "validation MRR"], stages),
        }

    def conclusion(self) -> str:
        return f"The run is in {self['run']}."


def search(
    graph: Any,
    out: str | os.PathLike[str],
    time_limit: float | None = None,
    max_steps: int | None = None,
    *,
    trials: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Search:
    """Tunes a :class:`KGCompleter` on validation triples, and saves it to ``out``.

    Short trials, of which the first has the default settings, take 45% of the budget. Training
    the best one takes as much again. The rest goes to each relation's node and edge ratio.
    Under ``torchrun`` the ranks run trials side by side, and then train the best one together.

    Args:
        graph: What :func:`read_graph` returns, or anything that it reads.
        time_limit: Seconds for all of it. Ten minutes, unless ``max_steps`` is given.
        max_steps: Training steps for all of it.
        trials: The most predictors to try. By default, as many as fit at a twentieth of the budget.
        resume: Goes on from the journal in ``out``.
        **settings: Fixed settings, which are not searched.

    Example:
        >>> search("my_kg/", "run/", time_limit=1800)
        >>> load("run/").evaluate("test")
    """
    if trials is not None:
        check_count("trials", trials)
    budget = {"time_limit": time_limit or (None if max_steps else 600), "max_steps": max_steps}
    base, folder, source = KGCompleter(**settings), Path(out), read_graph(graph)
    base.prepare(source, **budget)
    team, journal = base.team, folder / JOURNAL

    def clear() -> None:
        if not resume:
            check_free(folder, overwrite, JOURNAL)
            for name in (JOURNAL, "run.json"):
                (folder / name).unlink(missing_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        journal.touch()

    team.first(clear)
    if not all(team.gather(journal.exists())):
        raise ValueError(f"every rank must see the same folder {folder}, for the search's journal")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = JournalStorage(JournalFileBackend(str(journal), _Lock(f"{journal}.lock")))

    stage = _Predictors(base, settings, budget, trials, storage, Reporter(progress))
    best = stage.run()
    model = KGCompleter(**settings | best, **_share(budget, _FINAL))
    model.fit(source, out=folder, resume=True, progress=progress)

    def tune() -> Search:
        seconds = budget["time_limit"] and budget["time_limit"] * (1 - _TRIALS - _FINAL)
        tuned, ratios = tune_ratios(model, storage, seconds)
        tuned.save(folder, overwrite=True)
        return Search(trials=stage.rows(), best=best, ratios=ratios, run=str(folder))

    return team.first(tune)


class _Predictors:
    """The first stage. Its graph has no test split."""

    def __init__(
        self,
        base: KGCompleter,
        fixed: dict[str, Any],
        budget: dict[str, Any],
        trials: int | None,
        storage: JournalStorage,
        reporter: Reporter,
    ) -> None:
        self.fixed, self.budget, self.reporter = fixed, budget, reporter
        self.most = trials or (99 if budget["time_limit"] else 9)
        self.each = _share(budget, _TRIALS / (trials or 9))
        self.validated = validation_size(Training(**self.each), base.settings["batch_size"])
        self.graph = _without_test(base.graph)
        self.defaults = {name: base.settings[name] for name in SPACE if name not in fixed}
        self.team = team = base.team
        problem = fingerprint(self.graph) + json.dumps([base.summary()["settings"], trials])
        team.first(lambda: self._open(storage, hashlib.sha256(problem.encode()).hexdigest()))
        pruner = optuna.pruners.MedianPruner(n_startup_trials=1)
        self.study = optuna.load_study(study_name="predictor", storage=storage, pruner=pruner)
        seed = derive_seed(base.settings["seed"], len(self.study.trials), team.rank)
        self.study.sampler = optuna.samplers.TPESampler(n_startup_trials=4, seed=seed)

    def _open(self, storage: JournalStorage, digest: str) -> None:
        study = optuna.create_study(
            storage=storage, study_name="predictor", direction="maximize", load_if_exists=True
        )
        if study.user_attrs.get("problem", digest) != digest:
            raise ValueError(
                "the search was started on other data or settings, and goes on only with those"
            )
        study.set_user_attr("problem", digest)
        for trial in study.get_trials(states=[TrialState.RUNNING]):  # It was interrupted.
            study.tell(trial.number, state=TrialState.FAIL)
        if not any("seconds" in t.user_attrs or t.state.name == "WAITING" for t in study.trials):
            study.enqueue_trial(self.defaults)

    def run(self) -> dict[str, Any]:
        """Each rank tries its share of the predictors, and learns from the others' results."""
        study, team, limit = self.study, self.team, self.budget["time_limit"]
        while "best" not in study.user_attrs:
            done = [trial.user_attrs for trial in study.trials if "seconds" in trial.user_attrs]
            spent = [notes["seconds"] for notes in done if notes["rank"] % team.size == team.rank]
            late = limit and spent and sum(spent) + self.each["time_limit"] > _TRIALS * limit
            if late or len(spent) >= len(range(team.rank, self.most, team.size)):
                break
            failures = FloatingPointError, NaNScore, MemoryError, torch.OutOfMemoryError
            study.optimize(self._trial, 1, catch=failures)
        team.gather(None)
        return team.first(self._choose)

    def _choose(self) -> dict[str, Any]:
        """The best trial's settings; the defaults, unless it beats them by more than luck."""
        study = self.study
        if "best" not in study.user_attrs:
            done = study.get_trials(states=[TrialState.COMPLETE])
            asked = min(self.validated, 2 * len(self.graph.splits["val"]))
            bars = [(t.value or 0) + _LUCK / asked**0.5 for t in done if t.params == self.defaults]
            better = done and study.best_value > max(bars, default=0)
            study.set_user_attr("best", _settings(study.best_params if better else self.defaults))
        return study.user_attrs["best"]

    def _trial(self, trial: optuna.Trial) -> float:
        for name, default in self.defaults.items():
            trial.suggest_categorical(name, list(dict.fromkeys([*SPACE[name], default])))
        settings = _settings({"validations": 3} | self.fixed | trial.params)
        model, started = KGCompleter(**settings, **self.each), time.perf_counter()
        model.team = ALONE
        trial.set_user_attr("rank", self.team.rank)

        def watch(record: Record) -> None:
            trial.report(record.history[-1]["val"], len(record.history))
            # The rate falls to zero at the end, so early values are only fair among themselves.
            if not record.finished and trial.should_prune():
                raise optuna.TrialPruned

        try:
            model.fit(self.graph, progress=False, on_validation=watch)
        except RuntimeError as error:
            if "can't allocate memory" in str(error):  # How torch says it on CPU.
                raise MemoryError from error
            raise
        finally:
            if not isinstance(sys.exception(), KeyboardInterrupt):
                trial.set_user_attr(
                    "seconds", model.record.seconds or time.perf_counter() - started
                )
                best = max((row["val"] for row in model.record.history), default=0)
                self.reporter.say(f"trial {trial.number}: validation MRR {best:.4f}")
        return best

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "state": trial.state.name.lower(),
                "mrr": trial.value,
                "changes": {
                    k: v for k, v in _settings(trial.params).items() if v != self.defaults.get(k, v)
                },
            }
            for trial in self.study.trials
        ]


class _Lock(JournalFileOpenLock):
    """The system's own lock, which ends with its process. Optuna's would outlive a killed one."""

    def __init__(self, path: str) -> None:
        self._file = FileLock(path)

    def acquire(self) -> bool:
        self._file.acquire()
        return True

    def release(self) -> None:
        self._file.release()


def _without_test(graph: NamedGraph) -> NamedGraph:
    splits = {name: graph.splits[name] for name in ("train", "val")}
    return replace(graph, splits=splits, rivals={})


def _settings(choices: dict[str, Any]) -> dict[str, Any]:
    return choices | {"message": "mul"} if choices.get("layer") == "drum" else choices


def _share(budget: dict[str, Any], share: float) -> dict[str, Any]:
    seconds, steps = budget["time_limit"], budget["max_steps"]
    return {
        "time_limit": seconds and seconds * share,
        "max_steps": steps and max(1, int(steps * share)),
    }
