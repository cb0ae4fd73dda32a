"""The graphs of the speed benchmark: for pairs and for triples, five of different shapes."""

import tempfile
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch
from common import data, simple, skewed_edges, skewed_triples
from torch_geometric.data import Data

import torch_spottarget as st
from torch_spottarget.graph.links import Links
from torch_spottarget.tasks.kg_training import as_triples


class Graph:
    """One graph, in the forms that the cases need.

    Attributes:
        named: What ``read_graph`` gives.
        edge_index: The training links in both directions, without loops and copies.
        kept: What a case leaves for later ones, such as a trained model.
    """

    def __init__(self, name, named):
        self.name, self.named, self.size, self.kept = name, named, named.num_nodes, {}
        self.links = links = named.splits["train"]
        self.edge_index = simple(links.edge_index)
        self._scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self._scratch.name)
        if named.relations is None:
            self.data = Data(x=torch.randn(self.size, 128), edge_index=self.edge_index)
        else:
            self.triples = as_triples(links)
            self.data = Data(
                edge_index=links.edge_index,
                edge_type=links.edge_type,
                num_nodes=self.size,
                num_relations=len(named.relations),
            )

    def some(self, columns, count):
        return columns[:, np.random.default_rng(0).choice(columns.size(1), count, replace=False)]

    @cached_property
    def files(self):
        """A folder of tab-separated splits, with a thousand links held out for each."""
        links, folder = self.links, self.folder / "splits"
        columns = {"source": ("Q", links.edge_index[0]), "target": ("Q", links.edge_index[1])}
        if links.edge_type is not None:
            columns["relation"] = "P", links.edge_type
        order = torch.randperm(len(links), generator=torch.Generator().manual_seed(0))
        table = pa.table(
            {
                role: pa.compute.binary_join_element_wise(
                    prefix, pa.array(ids[order].numpy()).cast(pa.string()), ""
                )
                for role, (prefix, ids) in columns.items()
            }
        )
        folder.mkdir()
        options = pyarrow.csv.WriteOptions(delimiter="\t", quoting_style="none")
        for name, part in (("valid", table[:1000]), ("test", table[1000:2000])):
            pyarrow.csv.write_csv(part, folder / f"{name}.tsv", options)
        pyarrow.csv.write_csv(table[2000:], folder / "train.tsv", options)
        return folder


def crawl():
    edges = np.loadtxt(data("cnr-2000") / "edges.tsv.gz", dtype=np.int64).T
    return _numbered(Links(torch.from_numpy(edges.copy())), 325_557)


def _pairs(millions):
    size = 200_000 * millions
    return _numbered(Links(skewed_edges(size, size, 1_000_000 * millions)), size)


def _triples(scale):
    triples, size = skewed_triples(scale)
    return _numbered(Links(triples[::2].contiguous(), triples[1]), size, list(map(str, range(535))))


def _numbered(links, size, relations=None):
    return st.NamedGraph(list(map(str, range(size))), {"train": links}, relations)


def _real(name):
    return lambda: st.read_graph(data(name))


# The last of each is ten times the one before it.
GRAPHS = {
    "pairs": {
        "Power": _real("Power"),
        "ogbl-ddi": _real("ogbl_ddi.tar.xz"),
        "cnr-2000": crawl,
        "1M links": lambda: _pairs(1),
        "10M links": lambda: _pairs(10),
    },
    "triples": {
        "UMLS": _real("umls"),
        "FB15k-237": _real("FB15k-237"),
        "WN18RR": _real("WN18RR"),
        "0.4M triples": lambda: _triples(0.025),
        "4M triples": lambda: _triples(0.25),
    },
}
