"""DGL's own SpotTarget: are the excluded edges the same, and how long does a batch take?

DGL needs an older torch, so its side runs in a second interpreter, given as --dgl-python.
"""

import json
import subprocess
import sys
import tempfile

import torch
from common import batches, large_graphs, race, report, row, start

args = start(__doc__, dgl_python="", graph_file="")


def serve():
    """DGL's side: answers each line on stdin with three more batches."""
    import dgl
    from dgl.dataloading import DataLoader, NeighborSampler, SpotTarget, as_edge_prediction_sampler

    edge_index, size, targets = torch.load(args.graph_file)
    graph = dgl.graph(tuple(edge_index), num_nodes=size)
    graph.ndata["x"] = torch.randn(size, 128)
    reverse = graph.edge_ids(edge_index[1], edge_index[0])
    rule = SpotTarget(graph, exclude="reverse_id", degree_threshold=10, reverse_eids=reverse)
    print(json.dumps(rule(targets).unique().tolist()), flush=True)
    negatives = dgl.dataloading.negative_sampler.Uniform(1)
    sampler = as_edge_prediction_sampler(
        NeighborSampler([10, 15]), rule, reverse, negative_sampler=negatives
    )
    loader = DataLoader(
        graph, torch.arange(graph.num_edges()), sampler, batch_size=1024, shuffle=True
    )
    run = batches((blocks[0].srcdata["x"] for *_, blocks in loader), 3)
    for _ in sys.stdin:
        print(len(run()), flush=True)


def compare(name, edge_index, size, folder):
    from torch_geometric.data import Data

    import torch_spottarget as st

    targets = torch.randperm(edge_index.size(1))[:50_000]
    torch.save((edge_index, size, targets), f"{folder}/graph.pt")
    command = [
        args.dgl_python,
        __file__,
        "--threads",
        str(args.threads),
        "--graph-file",
        f"{folder}/graph.pt",
    ]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:
        theirs = set(json.loads(next(line for line in peer.stdout if line.startswith("["))))
        graph = Data(x=torch.randn(size, 128), edge_index=edge_index)
        labelled = graph.clone().update(
            {"edge_label_index": edge_index[:, targets], "e_id": torch.arange(graph.num_edges)}
        )
        ours = set(range(graph.num_edges)) - set(st.SpotTarget(10)(labelled).e_id.tolist())
        row(
            name,
            f"{len(ours):,} edges excluded",
            "the same as DGL" if ours == theirs else "NOT as DGL",
        )

        def ask():
            print(file=peer.stdin, flush=True)
            assert peer.stdout.readline() == "3\n"

        # As DGL's Uniform(1), which draws one false target for each source.
        loader = st.SpotTargetLoader(
            graph, [15, 10], batch_size=1024, shuffle=True, neg_sampling="triplet"
        )
        report(name, race({"ours": batches(loader, 3), "DGL": ask}, 15), 3)


if args.graph_file:
    serve()
else:
    for case in large_graphs():
        with tempfile.TemporaryDirectory() as scratch:
            compare(*case, scratch)
