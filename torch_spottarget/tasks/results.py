"""What the estimators return: plain dictionaries and lists that print as tables."""

from typing import Any

from torch_spottarget.leakage.text_table import text_table

Rows = tuple[list[str], list[list[Any]]]


def metric_rows(title: str, groups: dict[str, dict[str, Any]]) -> Rows:
    """A header, and a row of metrics for each group."""
    names = list(
        dict.fromkeys(
            k for row in groups.values() for k, v in row.items() if not isinstance(v, dict)
        )
    )
    return [title, *names], [[group, *map(row.get, names)] for group, row in groups.items()]


class Evaluation(dict[str, Any]):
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

    def __repr__(self) -> str:
        return "\n\n".join(f"{title}\n{text_table(*rows)}" for title, rows in self.tables().items())


class Predictions(list[dict[str, Any]]):
    """Rows of ``source``, ``relation``, ``target`` and ``score``, a logit: higher is likelier.

    A row has a ``note`` if one of its nodes has no edges, and ``paths`` if they were asked for.
    """

    def __repr__(self) -> str:
        names = ["source", "relation", "target", "score", "note", "paths"]
        names = [name for name in names if any(row.get(name) is not None for row in self)]
        rows = [
            {
                **row,
                "paths": "\n".join(f"{p['weight']:.2f}  {p['text']}" for p in row.get("paths", ())),
            }
            for row in self
        ]
        return (
            text_table(names, [list(map(row.get, names)) for row in rows])
            if self
            else "No candidates."
        )
