"""What each choice of the one-shot method is worth, on validation triples at a small budget."""

import time

import torch
from common import data, row, start

import torch_spottarget as st

PAPER_COVERAGE = {  # Zhou et al., at 10% of the nodes.
    "WN18RR": {
        "random": 0.100,
        "pagerank": 0.278,
        "random_walk": 0.315,
        "bfs": 0.818,
        "ppr": 0.876,
    },
    "nell": {"random": 0.100, "pagerank": 0.405, "random_walk": 0.522, "bfs": 0.872, "ppr": 0.965},
}
ADDITIONS = ("features", "mlp_readout", "prior", "mixing")


def fit(graph, **settings):
    return st.KGCompleter(validations=1, **settings).fit(
        graph, max_steps=args.steps, progress=False
    )


def mrr(model):
    return model.evaluate("val")["metrics"]["mrr"]


def coverage():
    for name, paper in PAPER_COVERAGE.items():
        graph = st.read_graph(data(name))
        for heuristic, theirs in paper.items():
            (ours,) = st.coverage(graph, [0.1], heuristic, split="test")["all"]
            row(name, heuristic, ours, f"the paper's: {theirs:.3f}")


def samplers():
    for heuristic in ("guided", "ppr", "bfs", "random_walk", "pagerank", "random"):
        row(heuristic, mrr(fit(graph, heuristic=heuristic, node_ratio=0.1)))


def whole_graph():
    for layer in ("redgnn", "nbfnet"):
        for ratio in (0.1, 1.0):
            model = fit(graph, layer=layer, heuristic="ppr", node_ratio=ratio)
            row(layer, ratio, mrr(model), f"{model.record.seconds:.0f} s")


def transfer():
    ratios = (0.01, 0.03, 0.1, 0.3)
    row("trained on", *(f"scored on {ratio}" for ratio in ratios))
    for trained in ratios:
        model = fit(graph, heuristic="ppr", node_ratio=trained)
        row(trained, *(mrr(model.with_budget(node_ratio=ratio)) for ratio in ratios))


def additions():
    row("all", mrr(fit(graph, node_ratio=0.1)))
    for name in ADDITIONS:
        row(f"without {name}", mrr(fit(graph, node_ratio=0.1, **{name: False})))
    row(
        "none, and plain PPR",
        mrr(fit(graph, node_ratio=0.1, heuristic="ppr", **dict.fromkeys(ADDITIONS, False))),
    )


def cost():
    """A training query on WN18RR: its time, and the memory that it keeps for the backward pass."""
    model = st.KGCompleter(heuristic="ppr", node_ratio=0.1)
    model.prepare(st.read_graph(data("WN18RR")))
    facts = model.facts(model.graph.splits["train"])
    queries = facts.triples[:, torch.randperm(facts.num_triples)[:16]]
    for nodes, edges in (
        (0.01, 1),
        (0.03, 1),
        (0.1, 1),
        (0.1, 0.03),
        (0.1, 0.01),
        (0.3, 1),
        (1, 1),
    ):
        extractor = model.with_budget(node_ratio=nodes, edge_ratio=edges).extractor(
            facts.without(queries)
        )
        kept = {}

        def keep(tensor, kept=kept):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            model.model(extractor(queries)).sum().backward()
        started = time.perf_counter()
        model.model(extractor(queries)).sum().backward()
        row(
            nodes,
            edges,
            f"{(time.perf_counter() - started) / 0.016:.1f} ms",
            f"{sum(kept.values()) / 2**24:.1f} MB",
        )


STUDIES = {
    study.__name__: study for study in (coverage, samplers, whole_graph, transfer, additions, cost)
}
args = start(__doc__, studies=list(STUDIES), graph="WN18RR_v1", steps=150)
graph = st.read_graph(data(args.graph))
for name in args.studies:
    print(name)
    STUDIES[name]()
