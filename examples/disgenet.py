"""What exclusion is worth on a sparse gene-disease graph, with features made from the names.

First for a textbook SAGE that scores by dot product, then for LinkPredictor's, which has an MLP.

python examples/disgenet.py path/to/curated_gene_disease_associations.txt.gz
"""

import argparse
import math

import torch
import torch.nn.functional as F
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from torch_geometric.data import HeteroData

import torch_spottarget as st

THRESHOLDS = (0, 10, math.inf)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--epochs", type=int, default=10)
args = parser.parse_args()

graph = st.read_graph(
    args.data, source_column="geneName", target_column="diseaseName", bipartite=True
)
trigrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3)).fit_transform(graph.nodes)
graph.x = torch.from_numpy(TruncatedSVD(64, random_state=0).fit_transform(trigrams)).float()

KEY, genes = ("gene", "causes", "disease"), graph.num_sources
data = HeteroData()
data["gene"].x, data["disease"].x = graph.x[:genes], graph.x[genes:]
data[KEY].edge_index = graph.links().edge_index - torch.tensor([[0], [genes]])
data["disease", "rev_causes", "gene"].edge_index = data[KEY].edge_index.flip(0)


def logits(model, split):
    z, (gene, disease) = model(split.x_dict, split.edge_index_dict), split[KEY].edge_label_index
    return (z["gene"][gene] * z["disease"][disease]).sum(1)


@torch.no_grad()
def auc(model, split):
    """On all of a split's links, and on those with an end of degree under 2."""
    store, scores = split[KEY], logits(model, split)
    degrees = [
        torch.bincount(edges, minlength=graph.num_nodes)[ends]
        for edges, ends in zip(store.edge_index, store.edge_label_index, strict=True)
    ]
    real, low = store.edge_label == 1, torch.minimum(*degrees) < 2
    return [st.pair_metrics(scores[chosen], scores[~real])["auc"] for chosen in (real, real & low)]


def textbook(threshold, seed):
    """The test AUCs at the epoch that validates best."""
    torch.manual_seed(seed)
    train, val, test = st.LinkSplit(0.1, 0.1, edge_type=KEY, seed=seed)(data)
    options = {"batch_size": 512, "shuffle": True, "neg_sampling": "binary"}
    loader = st.SpotTargetLoader(train, [15, 10], threshold, **options)
    model, history = st.nn.SAGE(64, 64), []
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(args.epochs):
        for batch in loader:
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(
                logits(model, batch), batch[KEY].edge_label
            ).backward()
            optimizer.step()
        history.append((auc(model, val)[0], auc(model, test)))
    return max(history)[1]


print("| degree_threshold | test AUC | with an end of degree < 2 |")
for threshold in THRESHOLDS:
    runs = 100 * torch.tensor([textbook(threshold, seed) for seed in range(args.seeds)])
    cells = (f"{column.mean():.2f} ± {column.std(correction=0):.2f}" for column in runs.t())
    print(f"| {threshold} |", " | ".join(cells), "|", flush=True)
print(st.compare(graph, "sage", THRESHOLDS, args.seeds, num_val=0.1, max_steps=40 * args.epochs))
