"""An index that hides triples, against one that is built without them."""

from collections import Counter, defaultdict

import pytest
import torch

from torch_spottarget.graph import threads
from torch_spottarget.graph.triples import TripleIndex, triple_set, with_inverses
from torch_spottarget.ops import guide, ppr
from torch_spottarget.ops.candidates import Levels
from torch_spottarget.ops.one_shot import Budget, Extractor

NODES, RELATIONS = 300, 3


def messy_triples():
    """With hubs, loops, copies, and several relations between a pair."""
    head, tail = (torch.rand(2, 2500) ** torch.tensor([[2], [5]]) * NODES).long()
    triples = torch.stack([head, torch.randint(RELATIONS, (2500,)), tail])
    return torch.cat([triples, triples[:, :30]], 1)


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("any_relation", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_hiding_equals_rebuilding(local, any_relation, seed, monkeypatch):
    if local:
        monkeypatch.setattr(ppr, "LARGE_GRAPH", 0)
        monkeypatch.setattr(ppr, "MANY_NODES", 0)
        monkeypatch.setattr(ppr, "LARGE_AGAINST_K", 1)
    torch.manual_seed(seed)
    triples = messy_triples()
    every = with_inverses(triples, RELATIONS)
    asked = every[:, torch.randperm(every.size(1))[: 8 * 5**seed]]
    asked = torch.cat([asked, every[:, every[0] == asked[0, 0]]], 1)  # One node loses all it has.
    key = (lambda h, r, t: (h, t)) if any_relation else (lambda *triple: triple)
    gone = {key(*row) for row in with_inverses(asked, RELATIONS).t().tolist()}
    kept = torch.tensor([key(*row) not in gone for row in triples.t().tolist()])

    whole, budget = TripleIndex(triples, NODES, RELATIONS), Budget(0.1, 0.05, heuristic="guided")
    hiding = whole.without(asked[:, :4], any_relation).without(asked[:, 4:], any_relation)
    queries, known = asked[:, :24], triple_set(every)
    before = Extractor(whole, budget)(queries, known)
    found, rebuilt = (
        Extractor(facts, budget)(queries, known)
        for facts in (hiding, TripleIndex(triples[:, kept], NODES, RELATIONS))
    )
    real = rebuilt.e_id >= 0
    rebuilt.e_id[real] = kept.nonzero().view(-1)[rebuilt.e_id[real]]
    torch.testing.assert_close(found.to_dict(), rebuilt.to_dict(), atol=0, rtol=0)
    after = Extractor(whole, budget)(queries, known)
    torch.testing.assert_close(after.to_dict(), before.to_dict(), atol=0, rtol=0)


def test_hints_follow_their_definition():
    triples = messy_triples().unique(dim=1)
    facts = with_inverses(triples, RELATIONS).t().tolist()
    answers, degree = defaultdict(list), Counter(h for h, _, _ in facts)
    for h, r, t in facts:
        answers[h, r].append(t)
    kinds = [{r for r in range(6) if answers[v, r]} for v in range(NODES)]
    both = [[sum({a, b} <= own for own in kinds) for b in range(6)] for a in range(6)]

    queries = with_inverses(triples[:, ::400], RELATIONS)[:2]
    index, score = ppr.PPR(triples[::2], NODES).topk(queries[0], 40)
    hints = guide.Guide(Levels(TripleIndex(triples, NODES, RELATIONS)))
    nodes, values = hints(queries, index, score, 10)
    for q, (head, r) in enumerate(queries.t().tolist()):
        back, nearby, peer = (r + 3) % 6, Counter(), Counter()
        for u, p in zip(index[q].tolist(), score[q].tolist(), strict=True):
            for v in answers[u, r] * (u != head):
                nearby[v] += p / degree[u] / len(answers[u, r])
        size = sum(fact[1] == r for fact in facts)
        for v in range(NODES):
            nearby[v] += 1e-3 * both[r][r] / NODES * len(answers[v, back]) / size
        for t in answers[head, r]:
            for u in set(answers[t, back]) - {head}:
                for v in answers[u, r]:
                    peer[v] += (
                        1 / len(answers[t, back]) / len(answers[u, r]) / len(answers[head, r])
                    )
        assert len(set(nodes[q].tolist()) - {-1}) == 50
        for v, found in zip(nodes[q].tolist(), values[1:, q].t().tolist(), strict=True):
            kin = sum(both[back][s] / (both[s][s] + 1) for s in kinds[v] - {back}) / len(kinds[v])
            affinity = len(answers[v, back]) / degree[v] + kin
            assert found == pytest.approx([affinity, nearby[v] / nearby.total(), peer[v]], rel=1e-3)


def test_a_hub_keeps_to_the_edge_budget_and_sets_the_batch_size():
    leaves = torch.arange(1, 100_000)
    facts = TripleIndex(torch.stack([leaves, 0 * leaves, 0 * leaves]), 100_000, 1)
    capped = Extractor(facts, Budget(0.01, max_edges=50, heuristic="guided"))
    batch = capped(torch.tensor([[0, 5], [1, 0]]))
    assert batch.ptr.tolist() == [0, 1000, 2000] and int((batch.e_id >= 0).sum()) == 2 * 2 * 50
    assert Extractor(facts, Budget(1.0)).batch_size < capped.batch_size


@pytest.mark.parametrize("max_edges", [None, 7])
def test_subgraphs_do_not_depend_on_the_threads(max_edges, two_threads, monkeypatch):
    triples = messy_triples()
    extract = Extractor(TripleIndex(triples, NODES, RELATIONS), Budget(0.5, max_edges=max_edges))
    alone = extract(triples[:2, :9])
    monkeypatch.setattr(threads, "_GRAIN", 1)
    torch.testing.assert_close(extract(triples[:2, :9]).to_dict(), alone.to_dict(), atol=0, rtol=0)
