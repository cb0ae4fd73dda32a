"""PPR and one-shot subgraphs. The reasoner has the published layers: 6 of width 64."""

import copy
import math
from functools import partial

import peers
import torch
import torch.nn.functional as F
from common import endless, overlap, stepper

import torch_spottarget as st
from cases import Run, case
from torch_spottarget.graph.threads import shares, spans, thread_map
from torch_spottarget.nn.one_shot_reasoner import as_columns
from torch_spottarget.ops.dense import product
from torch_spottarget.ops.traversal import hop_order

PUBLISHED = {"preset": "wn18rr", "channels": 64, "num_layers": 6}
BUDGET = {"node_ratio": 0.1, "max_nodes": 4096}


def ppr_peers(graph, ppr, k, source):
    """At 99% of the exact top ``k``, or at our own overlap where that is lower."""
    exact = st.PPR(graph.edge_index, graph.size, tol=1e-5).scores(source[:64])
    ours = overlap(ppr.topk(source[:64], k)[0], exact)
    assert ours > (0.88 if k <= ppr.push_up_to else 0.985), ours
    wanted = min(ours, 0.99)
    return peers.tuned_ppr(
        graph.edge_index, graph.size, k, source, lambda index: overlap(index, exact) >= wanted
    )


def top_k(graph, k):
    work = graph.size + graph.edge_index.size(1)
    count = min(max(2 ** int(math.log2(1e8 / work)), 32), 1024)
    source = torch.multinomial(graph.edge_index[0].bincount().clamp(max=1).float(), count, True)
    ppr = st.PPR(graph.edge_index, graph.size)
    yield Run(lambda: ppr.topk(source, k), count)
    found = ppr_peers(graph, ppr, k, source)
    yield {name: Run(partial(topk, source), count) for name, topk in found.items()}


@case("pairs triples", "`PPR.topk`, 10% of the nodes, a source", "SciPy, torch, `torch_sparse`")
def ppr_tenth(graph):
    return top_k(graph, math.ceil(graph.size / 10))


@case("triples", "`PPR.topk`, 100 nodes, a source", "SciPy, torch, `torch_sparse`")
def ppr_hundred(graph):
    return top_k(graph, 100)


def peer_sampler(graph):
    """``queries -> batch``, on the fastest of the PPR peers."""
    if "sampler" not in graph.kept:
        k = min(math.ceil(BUDGET["node_ratio"] * graph.size), BUDGET["max_nodes"])
        source = graph.some(graph.triples, 16)[0]
        found = ppr_peers(graph, st.PPR(graph.edge_index, graph.size), k, source)
        topk = min(found.values(), key=lambda topk: Run(partial(topk, source)).time())
        graph.kept["sampler"] = partial(peers.one_shot_batch, graph.data, topk)
    return graph.kept["sampler"]


def sampling(graph, queries):
    return {"by hand": Run(partial(peer_sampler(graph), queries[:2]), queries.size(1))}


@case("triples", "`OneShotSubgraph`, a query", "batched PPR and PyG's `subgraph`")
def transform(graph):
    data, queries = copy.copy(graph.data), graph.some(graph.triples, 16)
    data.query_index, data.query_type, _ = queries
    ours = st.OneShotSubgraph(**BUDGET, features=False)
    yield Run(lambda: ours(data), 16)
    yield sampling(graph, queries)


@case("triples", "`OneShotLoader`, a query that it hides", "the same, hiding nothing")
def loader(graph):
    stream = endless(
        st.OneShotLoader(graph.data, graph.triples, **BUDGET, shuffle=True, features=False)
    )
    yield Run(lambda: next(stream), 16)
    yield sampling(graph, graph.some(graph.triples, 16))


def batch_of(graph):
    """Eight queries, or as few as keep the peers' tensors of edges by width in memory."""
    if "batch" not in graph.kept:
        for count in (8, 4, 2, 1):
            queries = graph.some(graph.triples, count)
            loader = st.OneShotLoader(graph.data, queries, **BUDGET, features=False)
            graph.kept["batch"] = next(iter(loader))
            if graph.kept["batch"].num_edges < 250_000:
                break
    return graph.kept["batch"], len(graph.kept["batch"].query_type)


def layer(kind, graph):
    (batch, count), conv = batch_of(graph), kind(64, graph.data.num_relations)
    h = torch.randn(batch.num_nodes, 64, requires_grad=True)
    ours = partial(conv, h, batch.edge_index, batch.edge_type, batch.query_type, batch.batch)
    yield Run(lambda: ours().sum().backward(), count)
    torch.testing.assert_close(ours(), peers.conv(conv, h, batch), atol=1e-2, rtol=1e-2)
    yield {"plain": Run(lambda: peers.conv(conv, h, batch).sum().backward(), count)}


for kind in (st.nn.REDGNNConv, st.nn.NBFNetConv, st.nn.DRUMConv):
    work = f"`{kind.__name__}` with gradients, a query"
    case("triples", work, "PyTorch, edge by edge")(partial(layer, kind))


def reasoner(use, graph):
    (batch, count), relations = batch_of(graph), graph.data.num_relations
    model = st.nn.OneShotReasoner(relations, **PUBLISHED)
    yield Run(lambda: use(model, model, batch), count)
    with torch.no_grad():
        torch.testing.assert_close(model(batch), peers.reasoner(model, batch), atol=2e-2, rtol=2e-2)
    yield {"plain": Run(lambda: use(partial(peers.reasoner, model), model, batch), count)}


@torch.no_grad()
def infer(forward, model, batch):
    forward(batch)


def train(forward, model, batch):
    logits = as_columns(batch, forward(batch), model.level_logits(batch))
    F.cross_entropy(
        logits + batch.candidate_count.log().clamp(min=-99), batch.answer_column
    ).backward()


for work, use in (("inference", infer), ("training", train)):
    case("triples", f"`OneShotReasoner`, {work}, a query", "PyTorch, edge by edge")(
        partial(reasoner, use)
    )


@case("triples", "Its matrix products alone, in inference")
def products(graph):
    """The floor: as many multiply-adds, by the same kernel, on rows that stay in the cache."""
    batch, count = batch_of(graph)
    nodes = hop_order(batch.edge_index, batch.query_index, batch.num_nodes, 6).num_nodes
    senders, receivers = sum(nodes[:-1]), sum(nodes[1:])
    work = 64 * (senders * (8 + 3 * 64) + receivers * (64 + 3 * 64))  # Attention, update and GRU.
    x, weight = torch.randn(512, 64).numpy(), torch.randn(64, 192).numpy()

    def multiply(part):
        out = torch.empty(512, 192).numpy()
        for rows in spans(part.stop - part.start, 512):
            product(x[: rows.stop - rows.start], weight, out, False)

    yield Run(lambda: thread_map(multiply, shares(work // weight.size, weight.size // 8)), count)


def published(graph):
    """An untrained estimator with the published layers, and queries for its peer."""
    if "published" not in graph.kept:
        named = copy.copy(graph.named)
        named.splits = {"train": graph.links}
        graph.kept["published"] = st.KGCompleter(**PUBLISHED, **BUDGET, num_val=16, num_test=32)
        graph.kept["published"].prepare(named)
    return graph.kept["published"], graph.some(graph.triples, 16), batch_of(graph)[1]


def with_sampling(graph, use):
    """The peer's time: sampling 16 queries at once, then ``use`` on as many as fit in memory."""
    model, queries, count = published(graph)
    batch = peer_sampler(graph)(queries[:2, :count])
    scoring = Run(
        lambda: use(peers.all_scores(model.model, batch, graph.size), queries[2, :count]), count
    )
    (sample,) = sampling(graph, queries).values()
    return {"by hand": Run(lambda: sample.time() + scoring.time(), reports=True)}


@case("triples", "`KGCompleter`, training, a query", "those peers together")
def fit(graph):
    model = published(graph)[0]
    yield Run(stepper(model), model.settings["batch_size"])
    yield with_sampling(graph, lambda scores, answer: F.cross_entropy(scores, answer).backward())


@case("triples", "`KGCompleter`, one `predict`", "those peers together")
def predict(graph):
    model, queries, _ = published(graph)
    head, relation = graph.named.nodes[queries[0, 0]], graph.named.relations[queries[1, 0]]
    yield Run(lambda: model.predict(head, relation))
    sample = peer_sampler(graph)

    @torch.no_grad()
    def theirs():
        return peers.all_scores(model.model, sample(queries[:2, :1]), graph.size).topk(10)

    yield {"by hand": Run(theirs)}
