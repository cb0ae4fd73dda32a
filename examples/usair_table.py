"""The USAir table of the SpotTarget paper, with the paper's model settings.

python examples/usair_table.py path/to/USAir.mat
"""

import argparse
import math

import torch

import torch_spottarget as st

PAPER = {  # Zhu et al., WSDM 2024: nothing excluded, all, SpotTarget, test edges leaked.
    "sage": (95.97, 95.71, 96.19, 99.15),
    "gcn": (94.00, 94.09, 94.28, 98.66),
    "gatv2": (95.05, 95.66, 95.87, 98.96),
    "seal": (95.36, 95.94, 96.39, 97.20),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--models", nargs="+", default=list(PAPER))
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--steps", type=int, default=400)
args = parser.parse_args()

graph = st.read_graph(args.data)
graph.x = torch.eye(graph.num_nodes)
settings = {"batch_size": 64, "num_val": 0.1, "num_test": 0.1, "max_steps": args.steps}
print("| AUC, and the paper's | None | All | SpotTarget | Test edges leaked | Order |")
for model in args.models:
    # SEAL has no threshold: its labels hide every target, or none.
    thresholds = (0, math.inf) if model == "seal" else (0, 10, math.inf)
    result = st.compare(
        graph, model, thresholds, args.seeds, preset=f"paper-{model}", progress=False, **settings
    )
    policies = result["policies"]
    cells = {
        "None": policies[0]["clean"],
        "All": policies[-1]["clean"],
        "SpotTarget": policies[1]["clean"],
    }
    order = " > ".join(sorted(cells, key=lambda name: -cells[name]["mean"]))
    ours = [
        f"{100 * cell['mean']:.2f} ± {100 * cell['std']:.2f}"
        for cell in (*cells.values(), policies[0]["leaked"])
    ]
    texts = [f"{text} ({theirs:.2f})" for text, theirs in zip(ours, PAPER[model], strict=True)]
    print("|", " | ".join([model, *texts, order]), "|", flush=True)
