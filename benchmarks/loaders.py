"""Whole batches, 128 features included, against LinkNeighborLoader on pyg_lib with no exclusion.

Batches hold 1,024 pairs and as many negatives, with the fan-out [15, 10]. It needs pyg_lib.
"""

import torch
from common import batches, large_graphs, race, report, skewed_edges, start
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader

import torch_spottarget as st


def compare(name, graph, pairs, **modes):
    options = {
        "edge_label_index": pairs,
        "batch_size": 1024,
        "shuffle": True,
        "neg_sampling": "binary",
    }
    ours = st.SpotTargetLoader(graph, [15, 10], **options, **modes)
    theirs, hooked = (LinkNeighborLoader(graph, [15, 10], **options, **modes) for _ in range(2))
    st.SpotTargetHook.attach(hooked)
    sizes = [next(iter(loader)).num_edges for loader in (ours, theirs)]
    loaders = {"ours": ours, "pyg_lib": theirs, "hook": hooked}
    seconds = race({label: batches(loader, 3) for label, loader in loaders.items()}, args.rounds)
    with_hook = seconds.pop("hook") / seconds["pyg_lib"] - 1
    report(
        f"{name}, {sizes[0]:,} and {sizes[1]:,} edges a batch; hook {with_hook:+.1%}", seconds, 3
    )


args = start(__doc__, rounds=15)
for name, edge_index, size in large_graphs():
    graph = Data(x=torch.randn(size, 128), edge_index=edge_index)
    compare(name, graph, edge_index)

time = (edge_index.sum(0) * 7919 + edge_index.prod(0)) % 100_000  # The same in both directions.
graph.edge_time = time
compare("temporal", graph, edge_index, time_attr="edge_time", edge_label_time=time)

shop = HeteroData()
shop["user"].x, shop["item"].x = torch.randn(150_000, 128), torch.randn(50_000, 128)
for seed, relation in enumerate(("buys", "views")):
    pairs = skewed_edges(150_000, 50_000, 500_000, seed)
    shop["user", relation, "item"].edge_index = pairs
    shop["item", f"rev_{relation}", "user"].edge_index = pairs.flip(0)
compare("heterogeneous", shop, (("user", "buys", "item"), shop["buys"].edge_index))
