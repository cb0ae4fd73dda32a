"""Random graphs and modes, against a brute-force account of which edges a batch must hold."""

import math
import random
from collections import Counter, namedtuple

import pytest
import torch
from graphs import BOUGHT, BUYS, VIEWS
from torch_geometric.data import Data, HeteroData
from ways import FIRST, every_way, first_batch

Edge = namedtuple("Edge", "key source target relation time tag")
ONE = ("node", "to", "node")
FOLLOWS = ("user", "follows", "user")
REVERSE = {ONE: ONE, BUYS: BOUGHT, FOLLOWS: FOLLOWS}


def random_case(rng, shape, timed):
    """The graph, its edges as records, and the type of the targets."""
    sizes = {"user": 9, "item": 6} if shape == "hetero" else {"node": 14}
    rows = []
    for key in (BUYS, VIEWS, FOLLOWS) if shape == "hetero" else (ONE,):
        for _ in range(rng.randint(16, 24)):
            u, v = (int(rng.random() ** 1.5 * sizes[kind]) for kind in key[::2])
            relation, time = rng.randrange(2) if shape == "typed" else None, rng.randrange(6)
            rows.append((key, u, v, relation, time))
            if key in REVERSE and (shape != "directed" or rng.random() < 0.5):
                rows.append((REVERSE[key], v, u, relation + 2 if shape == "typed" else None, time))
    rng.shuffle(rows)
    edges = [Edge(*row, tag) for tag, row in enumerate(rows)]
    data = HeteroData() if shape == "hetero" else Data()
    for kind, size in sizes.items():
        (data[kind] if shape == "hetero" else data).x = torch.arange(size)[:, None].float()
    for key in dict.fromkeys(edge.key for edge in edges):
        store = data[key] if shape == "hetero" else data
        _, source, target, relation, time, tag = zip(
            *(e for e in edges if e.key == key), strict=True
        )
        store.edge_index, store.edge_attr = torch.tensor([source, target]), torch.tensor(tag)
        store.edge_type = torch.tensor(relation) if shape == "typed" else None
        store.edge_time = torch.tensor(time) if timed else None
    return data, edges, rng.choice([BUYS, FOLLOWS]) if shape == "hetero" else ONE


def copies(edges, link, reverse):
    forms = {link[:4]}
    if reverse:
        inverse = None if link.relation is None else (link.relation + 2) % 4
        forms.add((REVERSE[link.key], link.target, link.source, inverse))
    return {edge for edge in edges if edge[:4] in forms}


def hidden_by_rule(edges, targets, threshold, reverse):
    degree = Counter((edge.key[2], edge.target) for edge in edges)
    out = set()
    for t in targets:
        low = min(degree[t.key[0], t.source], degree[t.key[2], t.target]) < threshold
        if low and copies(edges, t, False):
            out |= copies(edges, t, reverse)
    return out


def sample(edges, seeds, hops, induced):
    seen, frontier, out = set(seeds), set(seeds), []
    for _ in range(hops):
        step = [edge for edge in edges if (edge.key[2], edge.target) in frontier]
        frontier = {(edge.key[0], edge.source) for edge in step} - seen
        seen |= frontier
        out += step
    if induced:
        return [e for e in edges if {(e.key[0], e.source), (e.key[2], e.target)} <= seen]
    return out


def tags_in(batch, edges):
    """The batch's edges, after a check that each still has its own attribute."""
    out = Counter()
    for store in batch.edge_stores:
        key = store._key or ONE
        nodes = [(batch if key == ONE else batch[kind]).x.view(-1) for kind in key[::2]]
        for (u, v), tag in zip(store.edge_index.t(), store.edge_attr.tolist(), strict=True):
            assert edges[tag][:3] == (key, nodes[0][u], nodes[1][v])
            out[tag] += 1
        counts = store.get("num_sampled_edges")
        assert not counts or sum(counts) == store.edge_index.size(1)
    return out


@every_way
@pytest.mark.parametrize("shape", ["plain", "directed", "hetero", "typed"])
@pytest.mark.parametrize("mode", ["shared", "disjoint", "induced", "timed", "banned"])
def test_batches_hold_exactly_the_allowed_edges(way, shape, mode):
    if way.endswith("hook") and (shape == "typed" or mode == "timed"):
        pytest.skip("refused, as test_hook.py shows")
    if way.startswith("pyg") and mode == "induced":
        pytest.importorskip("torch_sparse")
    dropped = 0
    for seed in range(8):
        rng = random.Random(seed)
        data, edges, key = random_case(rng, shape, mode == "timed")
        threshold, hops = rng.choice([0, 2, 3, 5, math.inf]), rng.choice([1, 2, 3])
        reverse = shape != "directed" or rng.random() < 0.5
        own = [edge for edge in edges if edge.key == key]
        targets = rng.sample(own, 4)
        if shape != "typed":  # Labelled pairs need not be edges.
            targets.append(targets[0]._replace(target=rng.randrange(6)))
        pairs = torch.tensor([[t.source, t.target] for t in targets]).t()
        if shape == "typed":
            data.edge_label_index = pairs
            data.edge_label_type = torch.tensor([t.relation for t in targets])

        rule, banned = {"exclude_reverse": reverse}, set()
        kwargs = {
            "disjoint": {"disjoint": True},
            "induced": {"subgraph_type": "induced"},
            "timed": {
                "time_attr": "edge_time",
                "edge_label_time": torch.tensor([t.time for t in targets]),
            },
        }.get(mode, {})
        if mode == "banned":
            chosen = rng.sample(own, 3)
            rows = [[e.source, *[e.relation] * (shape == "typed"), e.target] for e in chosen]
            rule["exclude"] = torch.tensor(rows).t()
            banned = set().union(*(copies(edges, edge, reverse) for edge in chosen))
        allowed = [edge for edge in edges if edge not in banned]

        expected = Counter()
        ends = [[(t, (key[0], t.source)), (t, (key[2], t.target))] for t in targets]
        trees = [end for both in ends for end in both]
        for tree in [[end] for end in trees] if mode in ("disjoint", "timed") else [trees]:
            owners, seeds = zip(*tree, strict=True)
            hidden = banned | hidden_by_rule(allowed, owners, threshold, reverse)
            visible = edges
            if mode == "timed":
                hidden = {edge for edge in edges if edge.time >= owners[0].time}
                visible = [e for e in edges if e.time < owners[0].time + way.startswith("pyg")]
            if way in FIRST:
                visible = [edge for edge in edges if edge not in hidden]
            drawn = sample(visible, seeds, hops, mode == "induced")
            expected.update(edge.tag for edge in drawn if edge not in hidden)
            dropped += len(hidden)

        labels = pairs if key == ONE else (key, pairs)
        batch = first_batch(way, data, [-1] * hops, threshold, labels, rule, **kwargs)
        assert tags_in(batch, edges) == expected, f"seed {seed}"
    assert dropped
