"""SpotTarget and link prediction. A batch has 1,024 pairs, as many negatives, and 128 features."""

import copy
import json
import os
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import peers
import torch
import torch_geometric.nn as pyg
from common import endless, skewed_edges, stepper
from sklearn.metrics import average_precision_score, roc_auc_score
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.transforms import RandomLinkSplit

import torch_spottarget as st
from cases import Run, case

FANOUT = [15, 10]
BATCHES = {"batch_size": 1024, "shuffle": True, "neg_sampling": "binary"}
ISIN = {"torch": torch.isin, "NumPy": lambda a, b: torch.from_numpy(np.isin(a.numpy(), b.numpy()))}


def by_isin(function, ours, part=torch.as_tensor):
    for isin in ISIN.values():
        assert torch.equal(part(function(isin)), torch.as_tensor(ours()))
    return {name: Run(partial(function, isin)) for name, isin in ISIN.items()}


def held_out(graph):
    """Validation and test pairs, of which half are in the graph: 1% of its size in all."""
    count = max(graph.edge_index.size(1) // 400, 256)
    others = skewed_edges(graph.size, graph.size, count, seed=1)
    pairs = torch.cat([graph.some(graph.edge_index, count), others], 1)
    return pairs[:, ::2].contiguous(), pairs[:, 1::2].contiguous()


@case("pairs", "`SpotTarget`, a full-batch step", "`isin` on edge keys")
def spot_target(graph):
    step, transform = copy.copy(graph.data), st.SpotTarget()
    step.edge_label_index = graph.some(graph.edge_index, step.num_edges // 20)

    def theirs(isin):
        degree = torch.bincount(step.edge_index[1], minlength=graph.size)
        low = step.edge_label_index[:, degree[step.edge_label_index].amin(0) < 10]
        return peers.without(step.edge_index, low, graph.size, isin)

    yield Run(lambda: transform(step))
    yield by_isin(theirs, lambda: transform(step).edge_index)


@case("pairs", "`RemoveLeakage`", "`isin` on edge keys")
def remove_leakage(graph):
    val, test = held_out(graph)
    transform, both = st.RemoveLeakage(test, val), torch.cat([val, test], 1)
    yield Run(lambda: transform(graph.data))
    theirs = partial(peers.without, graph.edge_index, both, graph.size)
    yield by_isin(theirs, lambda: transform(graph.data).edge_index)


@case("pairs", "`audit`", "`isin`, for one of its checks")
def audit(graph):
    splits = held_out(graph)
    pairs = torch.cat(splits, 1)

    def ours():
        return sum(map(st.audit(graph.data, *splits).count, ("in_graph", "duplicated", "reversed")))

    def theirs(isin):
        asked = peers.keys(torch.cat([pairs, pairs.flip(0)], 1), graph.size)
        return isin(asked, peers.keys(graph.edge_index, graph.size)).view(2, -1).any(0).sum()

    yield Run(ours)
    yield by_isin(theirs, ours)


@case("pairs", "`LinkSplit`", "`RandomLinkSplit`")
def link_split(graph):
    yield Run(lambda: st.LinkSplit()(graph.data))
    theirs = RandomLinkSplit(0.05, 0.1, is_undirected=True, add_negative_train_samples=False)
    yield {"PyG": Run(lambda: theirs(graph.data))}


def batches(kind, data, **options):
    stream = endless(kind(data, FANOUT, **BATCHES | options))
    return Run(lambda: next(stream))


@case("pairs", "`SpotTarget`, a sampled batch", "`isin` on edge keys")
def loader_transform(graph):
    batch = next(iter(LinkNeighborLoader(graph.data, FANOUT, batch_size=1024, shuffle=True)))
    transform, degree = st.SpotTarget(graph=graph.data), torch.bincount(graph.edge_index[1])

    def theirs(isin):
        pairs = batch.edge_label_index
        low = pairs[:, degree[batch.n_id[pairs]].amin(0) < 10]
        kept = peers.kept(batch.edge_index, low, batch.num_nodes, isin)
        return batch.edge_index[:, kept], batch.e_id[kept]

    yield Run(lambda: transform(batch))
    yield by_isin(theirs, lambda: transform(batch).e_id, lambda found: found[1])


@case("pairs", "`SpotTargetHook`", "PyG's loader without it", 1 / 1.1)
def hook(graph):
    exclusion = st.SpotTargetHook(graph.data)
    yield batches(LinkNeighborLoader, graph.data, transform_sampler_output=exclusion)
    yield {"pyg_lib": batches(LinkNeighborLoader, graph.data)}


@case("pairs", "`SpotTargetSampler` in PyG's loader", "`pyg_lib`")
def sampler(graph):
    ours = st.SpotTargetSampler(graph.data, FANOUT)
    yield batches(LinkNeighborLoader, graph.data, neighbor_sampler=ours)
    yield {"pyg_lib": batches(LinkNeighborLoader, graph.data)}


def both_loaders(data, **options):
    yield batches(st.SpotTargetLoader, data, **options)
    yield {"pyg_lib": batches(LinkNeighborLoader, data, **options)}


@case("pairs", "`SpotTargetLoader`", "`pyg_lib`")
def loader(graph):
    return both_loaders(graph.data)


@case("pairs", "`SpotTargetLoader`, temporal", "`pyg_lib`")
def temporal(graph):
    data, edges = copy.copy(graph.data), graph.edge_index
    data.edge_time = (edges.sum(0) * 7919 + edges.prod(0)) % 100_000  # The same both ways.
    modes = {"time_attr": "edge_time", "edge_label_time": data.edge_time}
    return both_loaders(data, edge_label_index=edges, **modes)


@case("pairs", "`SpotTargetLoader`, heterogeneous", "`pyg_lib`")
def heterogeneous(graph):
    shop, pairs = HeteroData(), graph.links.edge_index
    shop["user"].x = shop["item"].x = graph.data.x
    for relation, part in (("buys", pairs[:, ::2]), ("views", pairs[:, 1::2])):
        shop["user", relation, "item"].edge_index = part.contiguous()
        shop["item", f"rev_{relation}", "user"].edge_index = part.flip(0)
    return both_loaders(shop, edge_label_index=(("user", "buys", "item"), shop["buys"].edge_index))


@case("pairs", "`SpotTargetLoader`, triplets", "DGL's `SpotTarget`")
def against_dgl(graph):
    if not os.environ["DGL_PYTHON"]:
        return
    yield batches(st.SpotTargetLoader, graph.data, neg_sampling="triplet")
    count, path = graph.edge_index.size(1), graph.folder / "graph.pt"
    targets = torch.randperm(count)[: min(count // 10, 50_000)]
    torch.save((graph.edge_index, graph.size, targets, torch.get_num_threads()), path)
    step = Data(edge_index=graph.edge_index, edge_label_index=graph.edge_index[:, targets])
    step.e_id, step.num_nodes = torch.arange(count), graph.size
    command = [os.environ["DGL_PYTHON"], Path(__file__).parents[1] / "dgl_peer.py", path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as dgl:
        excluded = json.loads(next(line for line in dgl.stdout if line.startswith("[")))
        assert excluded == np.setdiff1d(step.e_id, st.SpotTarget()(step).e_id, True).tolist()

        def ask():
            print(file=dgl.stdin, flush=True)
            return float(dgl.stdout.readline())

        yield {"DGL": Run(ask, reports=True)}


@case("pairs", "Indexing, to a loader's first batch", "`pyg_lib`")
def indexing(graph):
    yield Run(lambda: batches(st.SpotTargetLoader, graph.data).time())
    yield {"pyg_lib": Run(lambda: batches(LinkNeighborLoader, graph.data).time())}


def steps(model, kind, data):
    optimizer = torch.optim.Adam(model.parameters())
    stream = endless(kind(data, FANOUT, **BATCHES))

    def step():
        batch = next(stream)
        z = model(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )
        logits = (z[batch.edge_label_index[0]] * z[batch.edge_label_index[1]]).sum(1)
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, batch.edge_label).backward()
        optimizer.step()

    return Run(step)


def training(ours, theirs, graph):
    yield steps(ours(128, 128, 2), st.SpotTargetLoader, graph.data)
    yield {"PyG": steps(theirs(128, 128, 2), LinkNeighborLoader, graph.data)}


for name, models in {
    "SAGE": (st.nn.SAGE, pyg.GraphSAGE),
    "GCN": (st.nn.GCN, pyg.GCN),
    "GATv2": (partial(st.nn.GATv2, heads=4), partial(pyg.GAT, v2=True, heads=4)),
}.items():
    work = f"`{name}`, a step with its batch"
    case("pairs", work, "PyG with `trim_to_layer`")(partial(training, *models))


def labelled(graph, count):
    pairs = graph.some(graph.edge_index, count)
    return Data(edge_index=graph.edge_index, edge_label_index=pairs, num_nodes=graph.size)


@case("pairs", "`EnclosingSubgraph`, a link", "`k_hop_subgraph` and SciPy")
def enclosing(graph):
    count = 8 if graph.edge_index.size(1) > 100 * graph.size else 64  # Dense ones are huge.
    data, transform = labelled(graph, count), st.EnclosingSubgraph(max_nodes_per_hop=None)
    yield Run(lambda: transform(data), count)
    assert torch.equal(transform(data).z.bincount(), peers.link_by_link(data, 1).z.bincount())
    yield {"link by link": Run(lambda: peers.link_by_link(data, 1), count)}


@case("pairs", "`SEAL`, a step on 64 subgraphs", "PyG's `GCNConv`")
def seal(graph):
    batch, model = st.EnclosingSubgraph(max_nodes_per_hop=128)(labelled(graph, 64)), st.nn.SEAL()
    yield Run(lambda: model(batch).sum().backward())
    torch.testing.assert_close(model(batch), peers.seal(model, batch), atol=1e-3, rtol=1e-3)
    yield {"PyG": Run(lambda: peers.seal(model, batch).sum().backward())}


@case("pairs", "`pair_metrics`, a tenth of the links", "scikit-learn's AUC and AP")
def metrics(graph):
    scores = torch.randn(2, len(graph.links) // 10) + torch.tensor([[1], [0]])
    yield Run(lambda: st.pair_metrics(*scores))
    arguments = np.repeat([1, 0], scores.size(1)), scores.flatten().numpy()

    def theirs():
        return roc_auc_score(*arguments), average_precision_score(*arguments)

    assert np.allclose(theirs(), list(map(st.pair_metrics(*scores).get, ("auc", "ap"))))
    yield {"scikit-learn": Run(theirs)}


@case("pairs", "`LinkPredictor('sage')`, a step", "PyG with `trim_to_layer`")
def estimator(graph):
    named, settings = copy.copy(graph.named), {"num_val": 64, "num_test": 64, "validations": 1}
    named.x, named.splits, named.negatives = graph.data.x, {"train": graph.links}, {}
    model = st.LinkPredictor("sage", channels=128, batch_size=1024, **settings)
    model.prepare(named)
    yield Run(stepper(model))
    yield {"PyG": steps(pyg.GraphSAGE(128, 128, 2), LinkNeighborLoader, graph.data)}
