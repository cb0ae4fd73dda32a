"""The reasoner against the same formulas in plain PyTorch, edge by edge on the whole subgraph.

Both get the same sampled batch: 10% of WN18RR's nodes, the published layers, width 64, 6 layers.
"""

import itertools
from functools import partial

import torch
from common import data, race, report, start
from torch_geometric.data import Data
from torch_geometric.utils import scatter

import torch_spottarget as st
from torch_spottarget.nn.one_shot_reasoner import as_columns


def plain(model, batch):
    a, (source, target), kind = model.architecture, batch.edge_index, batch.edge_type
    graph = batch.batch[source]
    h = torch.zeros(batch.num_nodes, a.channels).index_copy(
        0, batch.query_index, model.start(batch.query_type)
    )
    memory, reached = torch.zeros_like(h), h.detach().any(1)
    for conv in model.convs:
        x, table = h.index_select(0, source), conv.relations(batch.query_type)
        r = table.flatten(0, -2).index_select(
            0, kind if table.dim() == 2 else graph * conv.num_types + kind
        )
        if a.message == "rotate":
            pairs = (torch.view_as_complex(v.unflatten(1, (-1, 2))) for v in (x, r))
            message = torch.view_as_real(torch.mul(*pairs)).flatten(1)
        else:
            message = x * r if a.message == "mul" else x + r
        if a.layer == "redgnn":
            query = conv.relation(batch.query_type).index_select(0, graph)
            hidden = conv.attn_source(x) + conv.attn_relation(r) + conv.attn_query(query)
            message = message * conv.attn_out(hidden.relu()).sigmoid()
        into = target.where(reached[source], len(h))  # Messages from unreached nodes go nowhere.
        u = conv.update(scatter(message, into, 0, len(h) + 1, a.aggr)[:-1]) + h
        reached = u.detach().any(1)
        h = memory = model.gru(u, memory) * reached[:, None]
    return (h * h[batch.query_index].index_select(0, batch.batch)).sum(1)


def train(forward, model, batch):
    logits = as_columns(batch, forward(batch), model.level_logits(batch))
    torch.nn.functional.cross_entropy(
        logits + batch.candidate_count.log().clamp(min=-99), batch.answer_column
    ).backward()


args = start(__doc__, queries=8, every_message=0)
graph = st.read_graph(data("WN18RR"))
facts, held_out = graph.splits["train"], graph.splits["val"]
kg = Data(edge_index=facts.edge_index, edge_type=facts.edge_type, num_nodes=graph.num_nodes)
queries = torch.stack([held_out.edge_index[0], held_out.edge_type, held_out.edge_index[1]])
loader = st.OneShotLoader(kg, queries, 0.1, args.queries, features=False, shuffle=True)
batch = next(iter(loader))

spaces = [{}]
if args.every_message:
    messages = [("drum", "mul"), *itertools.product(("redgnn", "nbfnet"), ("mul", "add", "rotate"))]
    spaces = [
        {"layer": a, "message": b, "aggr": c} for a, b in messages for c in ("sum", "mean", "max")
    ]
for choices in spaces:
    model = st.nn.OneShotReasoner(11, preset="wn18rr", channels=64, num_layers=6, **choices)
    forms = {"ours": model, "plain": partial(plain, model)}
    with torch.no_grad():
        torch.testing.assert_close(model(batch), plain(model, batch), atol=1e-2, rtol=1e-2)
        if not choices:
            report(
                "inference", race({k: partial(f, batch) for k, f in forms.items()}), args.queries
            )
    runners = {name: partial(train, forward, model, batch) for name, forward in forms.items()}
    report(
        " ".join(["training", *choices.values()]), race(runners, 3 if choices else 5), args.queries
    )
stream = iter(loader)
print(f"sampling: {race({'': lambda: next(stream)})[''] * 1000 / args.queries:.2f} ms a query")
