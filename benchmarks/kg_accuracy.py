"""`spottarget fit` with default settings and a time limit, then `spottarget evaluate`.

Each row of --runs is GRAPH:LIMIT, or GRAPH:LIMIT:OTHER to answer on another graph. The runs are
kept in --out, and --plot draws the validation curves of all that are there.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from common import data, row, start
from matplotlib.figure import Figure

RUNS = ["WN18RR:60m", "nell:60m", "FB15k-237:60m", "family:5m", "umls:5m"]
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
    manifests = sorted(Path(args.out).glob("*/run.json"))
    figure = Figure((12, 2.6 * -(-len(manifests) // 4)), layout="constrained")
    for i, path in enumerate(manifests, 1):
        history = json.loads(path.read_text())["record"]["history"]
        axes = figure.add_subplot(-(-len(manifests) // 4), 4, i, title=path.parent.name)
        axes.plot([h["seconds"] / 60 for h in history], [h["val"] for h in history], ".-")
        axes.set(xlabel="minutes", ylabel="validation MRR")
    figure.savefig(args.plot, dpi=80)
