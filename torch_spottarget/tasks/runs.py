"""Saved runs: JSON and safetensors in one folder. See ``docs/saved-runs.md`` for the format.

Files are named after their contents and ``run.json`` is replaced last, so whenever a write stops,
the folder still holds one whole run.
"""

import hashlib
import json
import os
import re
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.graph.links import Links

FORMAT = 1
MANIFEST = "run.json"
_OURS = re.compile(r"(names|graph|weights|resume)-[0-9a-f]{16}\.(json|safetensors)(\.partial)?")


def holds_run(path: Path) -> bool:
    return (path / MANIFEST).exists()


def check_free(path: Path, overwrite: bool, *others: str) -> None:
    """Refuses a folder that holds a run, or one of the files ``others``, unless told not to."""
    if path.exists() and not path.is_dir():
        raise FileExistsError(f"{path} is a file, and a run needs a folder")
    if not overwrite and any((path / name).exists() for name in (MANIFEST, *others)):
        raise FileExistsError(
            f"{path} already holds a run: choose another folder, or ask to 'overwrite' or "
            f"'resume' it"
        )


class RunWriter:
    """Writes one graph's run, as often as there are new weights."""

    def __init__(self, path: Path, graph: NamedGraph) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path, self._graph, self._files = path, graph, dict[str, str]()

    def write(
        self, manifest: dict[str, Any], weights: dict[str, Tensor], resume: dict[str, Tensor]
    ) -> None:
        if not self._files:
            self._files = {
                kind: self._put(kind, content) for kind, content in encode(self._graph).items()
            }
        files = self._files | {"weights": self._put("weights", _pack(weights))}
        if resume:
            files["resume"] = self._put("resume", _pack(resume))
        packages = ("torch_spottarget", "torch", "torch_geometric", "numba")
        versions = {name: version(name) for name in packages}
        whole = {"format": FORMAT, **manifest, "files": files, "versions": versions}
        _replace(self.path / MANIFEST, json.dumps(whole, indent=1, allow_nan=False).encode())
        for path in self.path.iterdir():
            if _OURS.fullmatch(path.name) and path.name not in files.values():
                path.unlink()

    def _put(self, kind: str, content: bytes) -> str:
        _replace(self.path / file_name(kind, content), content)
        return file_name(kind, content)


def file_name(kind: str, content: bytes) -> str:
    suffix = "json" if kind == "names" else "safetensors"
    return f"{kind}-{hashlib.sha256(content).hexdigest()[:16]}.{suffix}"


def encode(graph: NamedGraph) -> dict[str, bytes]:
    """The contents of the ``names`` and ``graph`` files."""
    tensors = {} if graph.x is None else {"x": graph.x}
    tensors |= {f"rivals/{split}": rivals for split, rivals in graph.rivals.items()}
    for group, parts in (("splits", graph.splits), ("negatives", graph.negatives)):
        for split, links in parts.items():
            tensors |= {f"{group}/{split}/{k}": v for k, v in vars(links).items() if v is not None}
    names = {
        key: getattr(graph, key)
        for key in ("nodes", "relations", "num_sources", "directed", "notes")
    }
    return {"names": json.dumps(names).encode(), "graph": _pack(tensors)}


def fingerprint(graph: NamedGraph) -> str:
    """A hash of the names, the splits and the features."""
    parts = encode(replace(graph, notes=[])).values()
    return "".join(hashlib.sha256(part).hexdigest() for part in parts)


def read_run(path: Path) -> tuple[dict[str, Any], NamedGraph, dict[str, Tensor], dict[str, Tensor]]:
    """The manifest, the graph, the best weights, and the tensors to resume from."""
    if not holds_run(path):
        raise FileNotFoundError(f"{path} is not a saved run: it has no {MANIFEST}")
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT:
            raise ValueError(
                f"{path} has format {manifest['format']}, and this release reads format {FORMAT}: "
                f"upgrade torch_spottarget"
            )
        files = {kind: _read(path, kind, name) for kind, name in manifest["files"].items()}
        tensors = {kind: safetensors.torch.load(files[kind]) for kind in files if kind != "names"}
        names, stored, weights = json.loads(files["names"]), tensors["graph"], tensors["weights"]
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise ValueError(f"{path / MANIFEST} is damaged: {error!r}") from error
    groups: dict[str, dict[str, dict[str, Tensor]]] = {"splits": {}, "negatives": {}}
    rivals = {key[7:]: stored.pop(key) for key in list(stored) if key.startswith("rivals/")}
    for key in stored.keys() - {"x"}:
        group, split, column = key.split("/")
        groups[group].setdefault(split, {})[column] = stored[key]
    links: dict[str, Any] = {
        group: {
            split: Links(**parts[split]) for split in ("train", "val", "test") if split in parts
        }
        for group, parts in groups.items()
    }
    return (
        manifest,
        NamedGraph(**names, **links, x=stored.get("x"), rivals=rivals),
        weights,
        tensors.get("resume", {}),
    )


def _read(folder: Path, kind: str, name: str) -> bytes:
    path = folder / name
    content = path.read_bytes() if _OURS.fullmatch(name) and path.is_file() else b""
    if file_name(kind, content) != name:
        raise ValueError(f"the run in {folder} is damaged: {name} is missing or has been changed")
    return content


def _pack(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save(
        {k: v.detach().cpu().contiguous().clone() for k, v in tensors.items()}
    )


def _replace(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + ".partial")
    try:
        with open(partial, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
