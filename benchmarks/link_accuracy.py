"""The default LinkPredictor, over seeds. Tune with --split val.

USAir, Power and Router are scored with 90% of their edges observed, of which training holds out a
part for validation. Cora is split 85/5/10, and its validation edges stay out.
"""

import statistics

from common import data, row, start

import torch_spottarget as st

args = start(__doc__, graphs=["USAir", "Power", "Router", "Cora"], seeds=5, split="test")
row("graph", "AUC", "resource allocation", "degree", "AUC, degree-matched", "seconds")
for name in args.graphs:
    graph, runs = st.read_graph(data(name)), []
    for seed in range(args.seeds):
        model = st.LinkPredictor(seed=seed, keep_val=name != "Cora").fit(graph, progress=False)
        result = model.evaluate(args.split)
        baselines = (result["baselines"][key] for key in ("resource_allocation", "degree"))
        scores = result["metrics"], *baselines, result["degree_matched"]["metrics"]
        runs.append([*(100 * score["auc"] for score in scores), model.record.seconds])
    columns = zip(*runs, strict=True)
    row(name, *(f"{statistics.mean(c):.2f} ± {statistics.pstdev(c):.2f}" for c in columns))
