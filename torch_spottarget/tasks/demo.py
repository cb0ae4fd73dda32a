"""A tour of both estimators on generated graphs."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch_spottarget.datasets.demo import family_graph, shop_graph
from torch_spottarget.leakage.tabular import Rows, Tabular
from torch_spottarget.tasks.compare import compare
from torch_spottarget.tasks.kg_completer import KGCompleter
from torch_spottarget.tasks.link_predictor import LinkPredictor


class Demo(Tabular, dict[str, Any]):
    """``family`` and ``shop``, each with ``metrics`` and ``predictions``, and ``leakage``."""

    def tables(self) -> dict[str, Rows]:
        family, shop = self["family"], self["shop"]
        usual, ours = self["leakage"]["policies"]
        rows = [
            ["left in", "left in", usual["leaked"]["mean"], "too good: it reads the answers"],
            ["left in", "removed", usual["clean"]["mean"], "what that model is really worth"],
            ["SpotTarget", "removed", ours["clean"]["mean"], "what this library does"],
        ]
        return {
            f"Family trees, test MRR {family['metrics']['mrr']:.2f}. Missing facts, and why:": (
                family["predictions"].tables()[""]
            ),
            f"Shop, test AUC {shop['metrics']['auc']:.2f}. What a customer may buy next:": (
                shop["predictions"].tables()[""]
            ),
            "What leakage does to SAGE's score on the shop:": (
                ["training targets", "test links", "test AUC", ""],
                rows,
            ),
        }

    def conclusion(self) -> str:
        return "On your own table: spottarget fit links.csv --out run"


def run_demo(say: Callable[[str], None]) -> Demo:
    say("1/3 Training the reasoner on family trees. The first run also compiles its kernels.")
    family = KGCompleter().fit(family_graph(), max_steps=150, progress=False)
    say("2/3 Training the link predictor on a shop's purchases.")
    purchases = shop_graph()
    shop = LinkPredictor().fit(purchases, max_steps=300, progress=False)
    say("3/3 Training SAGE with and without SpotTarget.")
    leakage = compare(purchases, thresholds=(0, 10), seeds=1, max_steps=300, progress=False)

    # Take a few facts out of the graph, and ask for them.
    graph = family.graph
    gone = graph.columns(graph.splits["test"][::40][:4])
    queries = [
        dict(zip(("source", "relation"), row, strict=False))
        for row in zip(*gone.values(), strict=True)
    ]
    answers = family.on(replace(graph, splits={"train": graph.links("train", "val")})).answer(
        queries, 1, explain=True
    )
    for row in answers:
        del row["paths"][1:]
    return Demo(
        family={"metrics": family.evaluate()["metrics"], "predictions": answers},
        shop={
            "metrics": shop.evaluate()["metrics"],
            "predictions": shop.predict("customer 7", k=4),
        },
        leakage=leakage,
    )
