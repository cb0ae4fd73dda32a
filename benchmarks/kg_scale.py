"""A query with 1,000 nodes on a generated graph as large as ogbl-wikikg2, and on a tenth of it."""

import time

from common import memory, row, skewed_triples, start
from torch_geometric.data import Data

import torch_spottarget as st
from torch_spottarget.graph.links import Links


def timed(function, *args, **kwargs):
    started = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - started


def estimator(triples, size):
    """Seconds until the first step and prediction, and then for a query of each kind."""
    links = {"train": Links(triples[::2], triples[1])}
    graph = st.NamedGraph(list(map(str, range(size))), links, list(map(str, range(535))))
    model = st.KGCompleter(max_nodes=1000, num_val=200, num_test=args.queries, validations=1)
    total = timed(model.fit, graph, max_steps=args.steps, progress=False)
    asked = model.graph.columns(model.graph.splits["test"])

    def predict():
        for source, relation, target in zip(*asked.values(), strict=True):
            model.predict(source, relation)
            model.predict(target=target, relation=relation)

    first = timed(model.predict, "0", "0")
    training = model.record.seconds / (args.steps * model.settings["batch_size"])
    return total - model.record.seconds, first, training, timed(predict) / (2 * args.queries)


def loader(triples, size):
    """Seconds to index, and milliseconds for a query whose batch hides its own triples."""
    data = Data(edge_index=triples[::2], edge_type=triples[1], num_nodes=size)
    started = time.perf_counter()
    stream = iter(st.OneShotLoader(data, triples[:, : args.queries + 16], 1.0, max_nodes=1000))
    next(stream)
    return time.perf_counter() - started, timed(lambda: [None for _ in stream]) / args.queries


args = start(__doc__, steps=40, queries=160, scales=[0.1, 1.0])
for measure in (estimator, loader):  # Compiles the kernels.
    steps, args.steps = args.steps, 1
    measure(*skewed_triples(0.06))
    args.steps = steps
row("triples", "to fit", "to predict", "to load", "training", "prediction", "loader", "memory")
for scale in args.scales:
    graph = skewed_triples(scale)
    (*waits, training, prediction), (wait, sampling) = estimator(*graph), loader(*graph)
    row(
        f"{graph[0].size(1):,}",
        *(f"{seconds:.1f} s" for seconds in (*waits, wait)),
        *(f"{1000 * seconds:.1f} ms" for seconds in (training, prediction, sampling)),
        f"{memory():.2f} GB",
    )
