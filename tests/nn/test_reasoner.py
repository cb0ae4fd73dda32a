import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from graphs import knowledge_graph, random_triples
from torch_geometric.utils import scatter

import torch_spottarget as st

PUBLISHED_ONLY = dict.fromkeys(("features", "mlp_readout", "prior", "mixing"), False)


@pytest.mark.parametrize("preset", ["wn18rr", "nell", "yago"])
@pytest.mark.parametrize("fused", [True, False])
def test_reproduces_the_authors_scores(real, preset, fused):
    file = {k: torch.from_numpy(v) for k, v in np.load(real / "one-shot-scores/scores.npz").items()}
    sizes = {"channels": 32, "attention_channels": 4, "num_layers": 3}
    model = st.nn.OneShotReasoner(4, preset=preset, fused=fused, **sizes)
    renamed = {"attn_bias": "attn_query.bias", "attn_out_bias": "attn_out.bias"}
    weights = {}
    for key, value in file.items():
        setting, *place = key.split("/")
        if setting == preset and place[0].startswith("layer"):
            weights[f"convs.{place[0][5:]}.{renamed.get(place[1], place[1] + '.weight')}"] = value
        elif setting == preset and place != ["scores"]:
            weights[".".join([*place, "weight"][:2])] = value
    model.load_state_dict(weights)
    queries = torch.stack([file["query_head"], file["query_relation"]])
    batch = st.OneShotSubgraph(1.0)(knowledge_graph(file["triples"].t(), 60, 4, queries))
    scores = torch.zeros(4, 60).index_put_((batch.batch, batch.n_id), model(batch))
    torch.testing.assert_close(scores, file[f"{preset}/scores"].float(), atol=1e-5, rtol=0)


def layer_oracle(conv, h, source, target, relation, query):
    """One layer, edge by edge, from its formula."""
    x = h[source]
    if isinstance(conv, st.nn.DRUMConv):
        message = x * conv.relation.weight[query, relation][:, None]
    else:
        if isinstance(conv, st.nn.NBFNetConv):
            table = conv.relation(conv.query(query)).view(len(query), conv.num_types, -1)
            r = table[torch.arange(len(query)), relation]
        else:
            r = conv.relation(relation)
        if conv.message == "rotate":
            a, b = (torch.view_as_complex(v.unflatten(1, (-1, 2))) for v in (x, r))
            message = torch.view_as_real(a * b).flatten(1)
        else:
            message = x * r if conv.message == "mul" else x + r
    if isinstance(conv, st.nn.REDGNNConv):
        hidden = conv.attn_source(x) + conv.attn_relation(r) + conv.attn_query(conv.relation(query))
        message = message * conv.attn_out(hidden.relu()).sigmoid()
    return conv.act(conv.update(scatter(message, target, 0, len(h), conv.aggr)))


def masked_oracle(model, batch):
    """Every layer on all nodes, where only those that the head has reached send and update."""
    a, (source, target) = model.architecture, batch.edge_index
    h = torch.zeros(batch.num_nodes, a.channels)
    h[batch.query_index] = 1.0 if model.start is None else model.start(batch.query_type)
    reached = torch.zeros(len(h), dtype=torch.bool).index_fill_(0, batch.query_index, True)
    states, memory = [h], torch.zeros_like(h)
    if a.features:
        same = torch.arange(len(h))
        features = model.features(batch, type("Order", (), {"node": same, "new_id": same}))
    for layer, conv in enumerate(model.convs):
        live, senders = reached[source], reached
        query = batch.query_type[batch.batch[source[live]]]
        x = u = (
            layer_oracle(conv, h, source[live], target[live], batch.edge_type[live], query)
            + h * a.shortcut
        )
        reached = reached.index_fill(0, target[live], True)
        if a.features:
            x = model.norms[layer](u) + features
        if a.mixing and layer >= 2:
            mean = scatter(h[senders], batch.batch[senders], reduce="mean")
            x = x + model.mixers[layer - 2](torch.cat([mean, h[batch.query_index]], 1))[batch.batch]
        h = (model.gru(x, memory) if a.gru else x) * (
            reached if a.features else u.any(1) & reached
        )[:, None]
        states.append(memory := h)
    h = torch.cat(states, 1) if a.concat else h
    head = h[batch.query_index][batch.batch]
    logits = (h * head).sum(1) if a.readout == "dot" else model.readout(h).view(-1)
    if a.mlp_readout:
        query = model.query(batch.query_type)[batch.batch] + model.query_from_head(head)
        logits = logits + model.mlp_out(
            (model.mlp_state(h) + model.mlp_features(features * query)).relu()
        ).view(-1)
    return logits


MESSAGES = [("drum", "mul"), *itertools.product(["redgnn", "nbfnet"], ["mul", "add", "rotate"])]
SPACE = [
    *(
        {"layer": layer, "message": m, "aggr": aggr}
        for layer, m in MESSAGES
        for aggr in ("sum", "mean", "max")
    ),
    *({"preset": preset} for preset in ("wn18rr", "nell", "yago")),
    PUBLISHED_ONLY | {"gru": False, "act": "tanh", "message": "add", "aggr": "mean"},
    {"concat": True, "shortcut": True, "start": "binary", "readout": "linear"},
]


@pytest.fixture(scope="module")
def batch():
    triples = random_triples(120, 3, 170)
    return st.OneShotSubgraph(0.5, 0.3)(knowledge_graph(triples, 120, 3, triples[:, ::40]))


@pytest.mark.parametrize("choices", SPACE, ids=lambda choices: "-".join(map(str, choices.values())))
def test_hop_order_and_fusing_change_nothing(batch, choices):
    model = st.nn.OneShotReasoner(3, channels=20, num_layers=4, **choices)
    weights = [value for name, value in model.named_parameters() if "prior" not in name]
    grad = torch.randn(batch.num_nodes)
    results = [
        (out, *torch.autograd.grad(out, weights, grad))
        for out in (model(batch), masked_oracle(model, batch))
    ]
    for ours, expected in zip(*results, strict=True):
        assert (ours - expected).abs().max() <= 1e-3 * expected.abs().max() + 1e-6


@pytest.mark.parametrize("kind", ["REDGNNConv", "NBFNetConv", "DRUMConv"])
@pytest.mark.parametrize("fused", [True, False])
def test_a_layer_alone_updates_every_node(batch, kind, fused):
    conv, x = getattr(st.nn, kind)(8, 3, fused=fused), torch.randn(batch.num_nodes, 8)
    out = conv(x, batch.edge_index, batch.edge_type, batch.query_type, batch.batch)
    query = batch.query_type[batch.batch[batch.edge_index[0]]]
    torch.testing.assert_close(
        out, layer_oracle(conv, x, *batch.edge_index, batch.edge_type, query)
    )
    with pytest.raises(ValueError, match="edge_type"):
        conv(x, batch.edge_index, batch.edge_type + 1, batch.query_type, batch.batch)
    with pytest.raises(ValueError, match="edge_index"):
        conv(x[:5], batch.edge_index, batch.edge_type, batch.query_type, batch.batch)


@pytest.mark.parametrize("loss", ["softmax", "bce"])
def test_loss_and_rank_are_those_over_all_entities(loss):
    triples = random_triples(60, 2, 200)
    facts, queries = triples[:, triples[2] < 57], triples[:, ::13]
    model = st.nn.OneShotReasoner(2, loss=loss)
    torch.nn.init.normal_(model.prior.weight, std=0.1)
    batch = next(
        iter(st.OneShotLoader(knowledge_graph(facts, 63, 2), queries, 0.3, 99, known=triples))
    )
    seen = [row for row in facts.t().tolist() if row not in queries.t().tolist()]
    alone = torch.tensor([not any(v in row[::2] for row in seen) for v in range(63)])
    inside, ranks, losses = model(batch), [], []
    for i, (head, relation, answer) in enumerate(queries.t().tolist()):
        count = torch.tensor([sum(row[1:] == [relation, v] for row in seen) for v in range(63)])
        scores = (
            10 * model.prior.weight[relation] * torch.stack([count.log1p(), count > 0, alone], 1)
        ).sum(1)
        scores[batch.n_id[batch.batch == i]] = inside[batch.batch == i]
        others = scores[[v for v in range(63) if [head, relation, v] not in triples.t().tolist()]]
        ranks.append(
            1 + int((others > scores[answer]).sum()) + int((others == scores[answer]).sum()) / 2
        )
        softmax = torch.cat([others, scores[answer, None]]).logsumexp(0) - scores[answer]
        bce = F.softplus(-scores[answer]) + others.softmax(0) @ F.softplus(others)
        losses.append(softmax if loss == "softmax" else bce)
    assert (batch.answer_index < 0).any() and (batch.answer_index >= 0).any()
    assert model.rank(batch).tolist() == ranks
    torch.testing.assert_close(model.loss(batch), torch.stack(losses).mean())
