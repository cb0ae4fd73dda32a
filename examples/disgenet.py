"""What exclusion is worth on a sparse gene-disease graph, with features made from the names.

python examples/disgenet.py path/to/curated_gene_disease_associations.txt.gz
"""

import argparse
import math

import torch
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

import torch_spottarget as st

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--seeds", type=int, default=3)
parser.add_argument("--steps", type=int, default=400)
args = parser.parse_args()

graph = st.read_graph(
    args.data, source_column="geneName", target_column="diseaseName", bipartite=True
)
trigrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3)).fit_transform(graph.nodes)
graph.x = torch.from_numpy(TruncatedSVD(64, random_state=0).fit_transform(trigrams)).float()
print(st.compare(graph, "sage", (0, 10, math.inf), args.seeds, num_val=0.1, max_steps=args.steps))
