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
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import TrialState

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.datasets.reader import read_graph
from torch_spottarget.graph.checks import check_count
from torch_spottarget.leakage.tabular import Rows, Tabular
from torch_spottarget.metrics.ranks import NaNScore
from torch_spottarget.nn.architecture import CHOICES
from torch_spottarget.tasks.kg_completer import KGCompleter
from torch_spottarget.tasks.progress import Reporter
from torch_spottarget.tasks.ratio_search import tune_ratios
from torch_spottarget.tasks.runs import check_free, encode
from torch_spottarget.tasks.training import Record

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
    if not resume:
        check_free(folder, overwrite, JOURNAL)
        for name in (JOURNAL, "run.json"):
            (folder / name).unlink(missing_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    journal = str(folder / JOURNAL)
    storage = JournalStorage(JournalFileBackend(journal, _NoLock(journal)))

    stage = _Predictors(base, settings, budget, trials, storage, Reporter(progress))
    best = stage.run()
    model = KGCompleter(**settings | best, **_share(budget, _FINAL))
    model.fit(source, out=folder, resume=True, progress=progress)
    seconds = budget["time_limit"] and budget["time_limit"] * (1 - _TRIALS - _FINAL)
    tuned, ratios = tune_ratios(model, storage, seconds)
    tuned.save(folder, overwrite=True)
    return Search(trials=stage.rows(), best=best, ratios=ratios, run=str(folder))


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
        self.graph = _without_test(base.graph)
        self.defaults = {name: base.settings[name] for name in SPACE if name not in fixed}
        self.study = study = optuna.create_study(
            storage=storage,
            study_name="predictor",
            direction="maximize",
            load_if_exists=True,
            pruner=optuna.pruners.MedianPruner(n_startup_trials=1),
        )
        problem = (
            encode(self.graph)["graph"] + json.dumps([base.summary()["settings"], trials]).encode()
        )
        digest = hashlib.sha256(problem).hexdigest()
        if study.user_attrs.get("problem", digest) != digest:
            raise ValueError(
                "the search was started on other data or settings, and goes on only with those"
            )
        study.set_user_attr("problem", digest)
        for trial in study.get_trials(states=[TrialState.RUNNING]):  # It was interrupted.
            study.tell(trial.number, state=TrialState.FAIL)
        seed = base.settings["seed"] + len(study.trials)
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=4, seed=seed)

    def run(self) -> dict[str, Any]:
        study, limit = self.study, self.budget["time_limit"]
        while "best" not in study.user_attrs:
            spent = [t.user_attrs["seconds"] for t in study.trials if "seconds" in t.user_attrs]
            late = limit and spent and sum(spent) + self.each["time_limit"] > _TRIALS * limit
            if len(spent) < self.most and not late:
                if not spent:
                    study.enqueue_trial(self.defaults)
                failures = FloatingPointError, NaNScore, MemoryError, torch.OutOfMemoryError
                study.optimize(self._trial, 1, catch=failures)
            else:
                done = study.get_trials(states=[TrialState.COMPLETE])
                study.set_user_attr("best", _settings(study.best_params) if done else {})
        return study.user_attrs["best"]

    def _trial(self, trial: optuna.Trial) -> float:
        for name, default in self.defaults.items():
            trial.suggest_categorical(name, list(dict.fromkeys([*SPACE[name], default])))
        settings = _settings({"validations": 3} | self.fixed | trial.params)
        model, started = KGCompleter(**settings, **self.each), time.perf_counter()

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


class _NoLock(JournalFileOpenLock):
    """One process writes the journal, and a lock file would outlive it if it were killed."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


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
