"""Public benchmarks by name."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from torch_geometric.data import download_url, extract_tar, extract_zip
from torch_geometric.datasets import FB15k_237, Planetoid, WordNet18RR
from torch_geometric.io import read_planetoid_data

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.datasets.objects import from_pyg

_GITHUB = "https://raw.githubusercontent.com"
_CORA_SHA256 = "90e586ac50c217480f796143b94b3b1e97bcd0ea8a8067b407c9049c8352d82e"


def _nell(folder: str) -> None:
    for split in ("facts", "train", "valid", "test"):
        source = f"{_GITHUB}/LARS-research/RED-GNN/c9badff/transductive/data/nell/{split}.txt"
        download_url(source, folder)


def _yago(folder: str) -> None:
    extract_tar(
        download_url(f"{_GITHUB}/TimDettmers/ConvE/f3c0eb2/YAGO3-10.tar.gz", folder), folder
    )


def _ogb(archive: str, folder: str) -> None:
    # Not through OGB's dataset class, which asks questions on stdin and unpickles freely.
    source = f"https://snap.stanford.edu/ogb/data/linkproppred/{archive}.zip"
    extract_zip(download_url(source, folder), folder)


# Each name's folder, and what fills a folder with it.
BENCHMARKS: dict[str, tuple[str, Callable[[str], object]]] = {
    "WN18RR": ("WN18RR", WordNet18RR),
    "FB15k-237": ("FB15k-237", FB15k_237),
    "NELL-995": ("nell", _nell),
    "YAGO3-10": ("YAGO3-10", _yago),
    "Cora": ("Cora", partial(Planetoid, name="Cora")),
    "ogbl-collab": ("ogbl_collab", partial(_ogb, "collab")),
    "ogbl-citation2": ("ogbl_citation2", partial(_ogb, "citation-v2")),
    "ogbl-ddi": ("ogbl_ddi", partial(_ogb, "ddi")),
    "ogbl-biokg": ("ogbl_biokg", partial(_ogb, "biokg")),
    "ogbl-wikikg2": ("ogbl_wikikg2", partial(_ogb, "wikikg-v2")),
}


def benchmark_folder(name: str) -> Path | None:
    """The benchmark's folder under ``SPOTTARGET_DATA`` or in the cache, downloaded if need be."""
    known = {key.casefold(): value for key, value in BENCHMARKS.items()}
    if name.casefold() not in known:
        return None
    folder, download = known[name.casefold()]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torch_spottarget"
    for root in (Path(os.environ.get("SPOTTARGET_DATA") or cache), cache):
        for path in (root / folder, root / f"{folder}.tar.xz"):
            if path.exists():
                return path
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:  # So that no half download stays.
        fetched = Path(scratch) / folder
        try:
            download(str(fetched))
        except Exception as error:  # Each library that PyG downloads with has errors of its own.
            raise OSError(f"{name} is not in {cache}, and its download failed: {error}") from error
        inner = next((path.parent for path in fetched.glob("*/raw")), fetched)
        return inner.rename(cache / folder)


def holds_cora(folder: Path) -> bool:
    return (folder / "raw" / "ind.cora.graph").is_file()


def read_cora(folder: Path) -> NamedGraph:
    """Planetoid's files are pickles, so only the published ones are opened."""
    content = b"".join(path.read_bytes() for path in sorted(folder.glob("raw/ind.cora.*")))
    if hashlib.sha256(content).hexdigest() != _CORA_SHA256:
        raise ValueError(f"the files in {folder} are not the published Cora, and are not unpickled")
    return from_pyg(read_planetoid_data(str(folder / "raw"), "cora"))
