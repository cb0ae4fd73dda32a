"""The USAir table of the SpotTarget paper.

The models' settings were chosen on validation, and train in seconds. --paper takes the authors'
widths, depths and learning rates instead, which need several thousand --steps.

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

SHARED = {"batch_size": 256, "channels": 128, "lr": 5e-3, "dropout": 0.5, "weight_decay": 1.0}
ONE_LAYER = SHARED | {"num_layers": 1}
SETTINGS = {
    "sage": SHARED,
    "gcn": ONE_LAYER,
    "gatv2": ONE_LAYER
    | {"channels": 256, "heads": 8, "lr": 3e-3, "weight_decay": 0.3, "num_neighbors": -1},
    "seal": {"batch_size": 32},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--models", nargs="+", default=list(PAPER))
parser.add_argument("--seeds", type=int, default=5)
parser.add_argument("--steps", type=int, default=600)
parser.add_argument("--paper", action="store_true")
args = parser.parse_args()

graph = st.read_graph(args.data)
graph.x = torch.eye(graph.num_nodes)
shared = {"progress": False, "num_val": 0.1, "num_test": 0.1, "max_steps": args.steps}
print("| AUC, and the paper's | None | All | SpotTarget | Test edges leaked | Order |")
for model in args.models:
    # SEAL has no threshold: its labels hide every target, or none.
    thresholds = (0, math.inf) if model == "seal" else (0, 10, math.inf)
    settings = {"preset": f"paper-{model}", "batch_size": 64} if args.paper else SETTINGS[model]
    result = st.compare(graph, model, thresholds, args.seeds, **shared, **settings)
    policies = result["policies"]
    cells = {
        "None": policies[0]["clean"],
        "All": policies[-1]["clean"],
        "SpotTarget": policies[1]["clean"],
    }
    means = {name: cell["mean"] for name, cell in cells.items()}
    order = " > ".join(
        " = ".join(name for name in means if means[name] == mean)
        for mean in sorted(set(means.values()), reverse=True)
    )
    ours = [
        f"{100 * cell['mean']:.2f} ± {100 * cell['std']:.2f}"
        for cell in (*cells.values(), policies[0]["leaked"])
    ]
    texts = [f"{text} ({theirs:.2f})" for text, theirs in zip(ours, PAPER[model], strict=True)]
    print("|", " | ".join([model, *texts, order]), "|", flush=True)
