"""`spottarget fit` with default settings and a time limit, then `spottarget evaluate`.

Each row of --runs is GRAPH:LIMIT, or GRAPH:LIMIT:OTHER to answer on another graph. The runs are
kept in --out, and --plot draws the test MRR against the time of all that are there.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from common import data, row, start
from matplotlib.figure import Figure

PUBLISHED = {  # The papers' own test MRRs.
    "WN18RR": {"RotatE": 0.476, "NBFNet": 0.551, "one-shot": 0.567, "KnowFormer": 0.579},
    "nell": {"one-shot": 0.547, "KnowFormer": 0.566},
    "FB15k-237": {"RED-GNN": 0.374, "NBFNet": 0.415, "KnowFormer": 0.430},
}
RUNS = [f"{name}:{limit}" for name in PUBLISHED for limit in ("5s", "20s", "1m")]
RUNS += ["WN18RR:5m", "nell:10m", "FB15k-237:30m", "family:5m", "umls:5m"]
args = start(__doc__, runs=[*RUNS, "WN18RR_v1:5m:WN18RR_v1_ind"], out="runs", plot="")


def spottarget(*words):
    """The command's result, and its peak memory in GB."""
    command = [sys.executable, "-m", "torch_spottarget", *map(str, words), "--json"]
    environment = os.environ | {"OMP_NUM_THREADS": str(args.threads)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        return json.load(process.stdout), os.wait4(process.pid, 0)[2].ru_maxrss / 2**20


row("graph", "limit", "seconds", "queries", "MRR", "hits@1", "hits@10", "coverage", "memory")
for name, limit, *other in (run.split(":") for run in args.runs):
    out = Path(args.out) / f"{name} {limit}"
    fit, training = spottarget("fit", data(name), "--out", out, "--time-limit", limit, "--resume")
    result, scoring = spottarget("evaluate", out, *(["--graph", data(*other)] if other else []))
    if not other:
        point = {"graph": name, "seconds": fit["seconds"], "mrr": result["metrics"]["mrr"]}
        out.with_name(f"{out.name}.json").write_text(json.dumps(point))
    row(
        " on ".join([name, *other]),
        limit,
        round(fit["seconds"]),
        f"{fit['steps'] * fit['settings']['batch_size']:,}",
        *(result["metrics"][metric] for metric in ("mrr", "hits@1", "hits@10")),
        result["coverage"]["answers_inside"],
        f"{max(training, scoring):.2f} GB",
    )

if args.plot:
    points = [json.loads(path.read_text()) for path in Path(args.out).glob("*.json")]
    figure = Figure((11, 3.4), layout="constrained")
    for axes, (name, published) in zip(figure.subplots(1, 3), PUBLISHED.items(), strict=True):
        own = sorted((p["seconds"], p["mrr"]) for p in points if p["graph"] == name)
        axes.semilogx(*zip(*own, strict=True), "o-", label="KGCompleter, a run for each point")
        for method, mrr in published.items():
            axes.axhline(mrr, color="grey", linestyle=":")
            place = {"xycoords": axes.get_yaxis_transform(), "va": "bottom", "fontsize": "small"}
            axes.annotate(f"{method}, published", (0.02, mrr), **place)
        axes.set_xticks([5, 20, 60, 300, 1800], ["5 s", "20 s", "1 min", "5 min", "30 min"])
        axes.set(title=name.replace("nell", "NELL-995"), xlabel="training time", ylabel="test MRR")
        axes.margins(y=0.1)
    axes.legend(loc="lower right", frameon=False, fontsize="small")
    figure.savefig(args.plot, dpi=90)
