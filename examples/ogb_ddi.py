"""An OGB set with its official split and negatives, scored by us and by OGB's evaluator.

python examples/ogb_ddi.py [ogbl-ddi, or its folder] [--steps 1000]
"""

import argparse
import sys

import torch_spottarget as st

sys.modules["outdated"] = None  # Or importing ogb asks the network for its latest version.
from ogb.linkproppred import Evaluator  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="ogbl-ddi")
parser.add_argument("--model", default="hybrid")
parser.add_argument("--steps", type=int, default=1000)
args = parser.parse_args()

model = st.LinkPredictor(args.model, validations=2).fit(args.data, max_steps=args.steps)
positive, negative = model.scores_on(model.graph.splits["train"], "test")
print("ours: ", st.pair_metrics(positive, negative)["hits@20"])
print("OGB's:", Evaluator("ogbl-ddi").eval({"y_pred_pos": positive, "y_pred_neg": negative}))
