"""Search beside the default settings at equal total time, or its second stage on a saved --run."""

import tempfile

import optuna
from common import data, row, start

import torch_spottarget as st
from torch_spottarget.tasks.ratio_search import tune_ratios

args = start(__doc__, graph="umls", seconds=120, run="")
if args.run:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    trained = st.load(args.run)
    tuned, stages = tune_ratios(trained, None, None)
    row("", "nodes", "triples", "validation MRR", "filtered by the test split too")
    for (name, figures), model in zip(stages.items(), (trained, tuned), strict=True):
        row(
            name,
            figures["nodes"],
            figures["triples"],
            figures["mrr"],
            model.evaluate("val")["metrics"]["mrr"],
        )
else:
    graph = st.read_graph(data(args.graph))
    models = {"defaults": st.KGCompleter().fit(graph, args.seconds, progress=False)}
    with tempfile.TemporaryDirectory() as out:
        print(st.search(graph, out, args.seconds, progress=False))
        models["search"] = st.load(out)
    row("MRR", "validation", "test")
    for name, model in models.items():
        row(name, *(model.evaluate(split)["metrics"]["mrr"] for split in ("val", "test")))
