"""Leak-free, fast link prediction and knowledge-graph completion for PyTorch Geometric."""

from importlib import import_module
from typing import Any

# Names are imported on first use, so that `spottarget --help` does not wait for torch.
_MODULES = {
    "EnclosingSubgraph": "transforms.enclosing_subgraph",
    "KGCompleter": "tasks.kg_completer",
    "LeakageError": "leakage.report",
    "LeakageReport": "leakage.report",
    "LinkPredictor": "tasks.link_predictor",
    "LinkSplit": "transforms.link_split",
    "NamedGraph": "datasets.named_graph",
    "OneShotLoader": "loader.one_shot_loader",
    "OneShotSubgraph": "transforms.one_shot_subgraph",
    "PPR": "ops.ppr",
    "RemoveLeakage": "transforms.remove_leakage",
    "SpotTarget": "transforms.spot_target",
    "SpotTargetHook": "loader.hook",
    "SpotTargetLoader": "loader.spot_target_loader",
    "SpotTargetSampler": "loader.sampler",
    "audit": "tasks.auditing",
    "compare": "tasks.compare",
    "coverage": "tasks.coverage",
    "load": "tasks.loading",
    "pair_metrics": "metrics.pairs",
    "read_graph": "datasets.reader",
    "search": "tasks.search",
    "write_report": "report.page",
}
__all__ = [*_MODULES, "nn"]


def __getattr__(name: str) -> Any:
    if name == "nn":
        return import_module(f"{__name__}.nn")
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
