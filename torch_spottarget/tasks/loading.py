"""Opening a saved run."""

import os
from pathlib import Path

import torch

from torch_spottarget.tasks.kg_completer import KGCompleter
from torch_spottarget.tasks.link_predictor import LinkPredictor
from torch_spottarget.tasks.runs import read_run
from torch_spottarget.tasks.training import Record


def load(
    path: str | os.PathLike[str], device: torch.device | str = "cpu"
) -> KGCompleter | LinkPredictor:
    """Opens what ``save`` or ``fit(out=...)`` wrote. It runs no code from the folder.

    Example:
        >>> load("run/").predict("aspirin", "treats")
    """
    manifest, graph, weights, _ = read_run(Path(path))
    estimator = (LinkPredictor if graph.relations is None else KGCompleter)(device=device)
    try:
        estimator.restore(manifest["settings"], graph, Record(**manifest["record"]), weights)
    except (KeyError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"the settings of the run in {path} do not fit its weights: {error}"
        ) from error
    return estimator
