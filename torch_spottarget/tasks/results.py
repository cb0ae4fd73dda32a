"""What the estimators return: plain dictionaries and lists that print as tables."""

import shlex
from typing import Any

from torch_spottarget.leakage.tabular import Rows, Tabular

_COLUMNS = ("source", "relation", "target", "score", "note")


def metric_rows(title: str, groups: dict[str, dict[str, Any]]) -> Rows:
    """A header, and a row of metrics for each group."""
    names = list(
        dict.fromkeys(
            k for row in groups.values() for k, v in row.items() if not isinstance(v, dict)
        )
    )
    return [title, *names], [[group, *map(row.get, names)] for group, row in groups.items()]


class Evaluation(Tabular, dict[str, Any]):
    """``metrics``, ``baselines``, ``by_degree`` and ``protocol``; for triples also ``by_relation``
    and ``coverage``, and for pairs ``degree_matched``."""

    def tables(self) -> dict[str, Rows]:
        overall = {"model": self["metrics"], **self["baselines"]}
        out = {"Metrics": metric_rows(self["protocol"]["split"], overall)}
        if "degree_matched" in self:
            matched = {
                "model": self["degree_matched"]["metrics"],
                **self["degree_matched"]["baselines"],
            }
            out["Against degree-matched negatives"] = metric_rows("", matched)
        main = "auc" if "auc" in self["metrics"] else "mrr"
        for key, title in (("by_degree", "degree of the ends"), ("by_relation", "relation")):
            groups = {
                name: {
                    k: v
                    for k, v in row.items()
                    if k in ("count", "auc", "mrr", "hits@10", "coverage")
                }
                | {f"{other} {main}": scores[main] for other, scores in row["baselines"].items()}
                for name, row in self.get(key, {}).items()
            }
            if groups:
                out[f"By {title}"] = metric_rows(title, groups)
        facts = {**self["protocol"], **self.get("coverage", {})}
        lines = [
            [k, "\n".join(v) if isinstance(v, list) else v] for k, v in facts.items() if v != []
        ]
        return out | {"Protocol": (["", ""], lines)}


class Summary(Tabular, dict[str, Any]):
    """Of a training run: ``metric``, ``validation``, ``steps``, ``seconds``, ``history``,
    ``settings`` and ``notes``."""

    def tables(self) -> dict[str, Rows]:
        rows = [
            ["graph", self["graph"]],
            ["trained for", f"{self['steps']:,} steps, {self['seconds']:.0f} s"],
            [f"best validation {self['metric']}", self["validation"]],
        ]
        return {"Training": (["", ""], rows)}

    def conclusion(self) -> str:
        run = self.get("run")
        return f"Saved. Next: spottarget evaluate {shlex.quote(run)}" if run else ""


class Predictions(Tabular, list[dict[str, Any]]):
    """Rows of ``source``, ``relation``, ``target`` and ``score``, a logit: higher is likelier.

    A row has a ``note`` if one of its nodes has no edges, and ``paths`` if they were asked for.
    """

    def columns(self) -> dict[str, list[Any]]:
        """The columns that hold something, with the paths as text."""
        out = {name: [row.get(name) for row in self] for name in _COLUMNS}
        out["paths"] = [
            "\n".join(f"{path['weight']:.2f}  {path['text']}" for path in row.get("paths", ()))
            for row in self
        ]
        always = ("source", "target", "score")
        return {name: cells for name, cells in out.items() if name in always or any(cells)}

    def tables(self) -> dict[str, Rows]:
        columns = self.columns()
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        return {"": (list(columns), rows)} if self else {}

    def conclusion(self) -> str:
        return "" if self else "No candidates are left."
