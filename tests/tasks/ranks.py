"""What ``test_distributed.py`` runs in each rank, and in one process: it prints its figures."""

import sys

import torch
from graphs import communities, named

import torch_spottarget as st
from torch_spottarget.datasets.demo import family_graph
from torch_spottarget.nn.one_shot_reasoner import OneShotReasoner


def figures():
    pairs, out, ranked = communities(), {}, []
    plain, rank = (
        named(120, pairs, x=torch.randn(120, 5, generator=torch.manual_seed(0))),
        OneShotReasoner.rank,
    )
    cases = {name: (st.LinkPredictor(name), plain) for name in ("hybrid", "gcn", "gatv2", "seal")}
    cases["timed"] = st.LinkPredictor("sage"), named(120, pairs, time=pairs.sum(0) * 7 % 50)
    cases["one query"] = st.KGCompleter(batch_size=1, max_nodes=16), family_graph()
    cases["reasoner"] = st.KGCompleter(max_nodes=16), family_graph()
    for name, (model, graph) in cases.items():
        model.prepare(graph)
        loss = model.task().step(0)
        gradients = {key: p.grad for key, p in model.model.named_parameters()}
        out[name] = {"loss": loss, "gradients": gradients, "evaluation": dict(model.evaluate())}

    OneShotReasoner.rank = lambda self, batch: (
        ranked.append(len(batch.query_type)) or rank(self, batch)
    )
    try:
        model.evaluate()
    finally:
        OneShotReasoner.rank = rank
    return out, sum(ranked)


if __name__ == "__main__":
    result, timed = figures(), st.KGCompleter().fit(family_graph(), 0.5, progress=False)
    torch.save(
        (*result, timed.record.history, timed.model.state_dict()),
        f"{sys.argv[1]}/{timed.team.rank}.pt",
    )
