import numpy as np
import pytest
import torch
from graphs import edges, exact_ppr, grid, overlap, random_pairs

import torch_spottarget as st


@pytest.mark.parametrize("shape", ["path", "grid", "tree", "skewed", "cliques"])
@pytest.mark.parametrize("k", [10, 490])
def test_recovers_nine_tenths_of_the_top_k(shape, k):
    size, child = 4900, torch.arange(1, 4900)
    close = torch.randint(size, (60_000,))
    pairs = {
        "path": torch.stack([child - 1, child]),
        "grid": grid(70),
        "tree": torch.stack([(torch.rand(size - 1) * child).long(), child]),
        "skewed": random_pairs(size, 6000, skew=3),
        "cliques": torch.stack([close, (close // 50 * 50 + torch.randint(52, (60_000,))) % size]),
    }[shape]
    source = torch.randint(size, (12,))
    index, score = st.PPR(pairs, size, backend="push").topk(source, k)
    truth = exact_ppr(pairs, size, source)
    assert overlap(index, truth, k) >= 0.9
    assert (score >= 0).all() and (score[:, :-1] >= score[:, 1:]).all()
    assert ((index >= 0).sum(1) == (truth > 0).sum(1).clamp(max=k)).all()


def test_small_components_ties_and_batches(two_threads):
    ppr = st.PPR(edges((0, 1), (1, 2), (3, 3)), 5, backend="push")
    index, score = ppr.topk(torch.tensor([4, 1] * 20), 7)
    assert index.tolist() == [[4, *[-1] * 6], [1, 0, 2, *[-1] * 4]] * 20
    torch.testing.assert_close(score[1, :3], ppr.scores(torch.tensor([1]))[0, [1, 0, 2]])
    with pytest.raises(ValueError, match="'tol'"):
        st.PPR(edges((0, 1)), 2, tol=1e-3, backend="push")


def test_is_chosen_for_a_small_budget_in_a_large_graph(real):
    pairs = torch.from_numpy(np.loadtxt(real / "cnr-2000/edges.tsv.gz", dtype=np.int64).T)
    source = pairs[0, torch.randint(pairs.size(1), (16,))]
    chosen, local, sweeps = (st.PPR(pairs, 325_557, backend=b) for b in ("auto", "push", "numba"))
    index = chosen.topk(source, 1000)[0]
    assert torch.equal(index, local.topk(source, 1000)[0])
    assert overlap(index, st.PPR(pairs, 325_557, tol=1e-3).scores(source), 1000, 1e-5) >= 0.9
    assert torch.equal(chosen.topk(source[:1], 30_000)[0], sweeps.topk(source[:1], 30_000)[0])


def test_a_large_dense_graph_still_gets_the_exact_top_k():
    pairs, source = random_pairs(3000, 2_000_000, skew=1.5), torch.arange(0, 3000, 400)
    index = st.PPR(pairs, 3000).topk(source, 300)[0]
    assert overlap(index, st.PPR(pairs, 3000, tol=1e-9).scores(source), 300) >= 0.99
