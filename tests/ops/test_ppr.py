import pytest
import torch
from graphs import edges, exact_ppr, grid, needs_torch_sparse, overlap, path, random_pairs

import torch_spottarget as st

BACKENDS = ["numba", "torch", pytest.param("torch_sparse", marks=needs_torch_sparse)]
pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def test_path_of_three(backend):
    scores = st.PPR(path(3).edge_index, 3, backend=backend).scores(torch.tensor([0]))
    assert scores[0].tolist() == pytest.approx([0.3453, 0.4595, 0.1953], abs=1e-4)


def test_isolated_and_repeated_sources(backend):
    ppr = st.PPR(edges((0, 1), (1, 2), (3, 3)), 5, backend=backend)
    scores = ppr.scores(torch.tensor([4, 1, 1, 3]))
    assert scores[0].tolist() == [0, 0, 0, 0, 1] and scores[3].tolist() == [0, 0, 0, 1, 0]
    assert torch.equal(scores[1], scores[2])
    index, score = ppr.topk(torch.tensor([4, 1]), 7)
    assert index.tolist() == [[4, *[-1] * 6], [1, 0, 2, *[-1] * 4]]  # 0 and 2 tie.
    assert (score[index < 0] == 0).all()


@pytest.mark.parametrize("restart", [0.05, 0.15, 0.85, 1.0])
def test_small_tol_matches_an_exact_solve(backend, restart):
    pairs, source = random_pairs(400, 600, skew=2), torch.arange(0, 400, 11)
    scores = st.PPR(pairs, 400, restart, tol=1e-9, backend=backend).scores(source)
    torch.testing.assert_close(
        scores, exact_ppr(pairs, 400, source, restart).float(), atol=1e-7, rtol=1e-5
    )


@pytest.mark.parametrize("shape", ["path", "grid", "tree", "skewed"])
@pytest.mark.parametrize("k", [10, 490])
def test_default_recovers_the_exact_top_k(backend, shape, k):
    size, child = 4900, torch.arange(1, 4900)
    pairs = {
        "path": torch.stack([child - 1, child]),
        "grid": grid(70),
        "tree": torch.stack([(torch.rand(size - 1) * child).long(), child]),
        "skewed": random_pairs(size, 6000, skew=3),
    }[shape]
    source = torch.randint(size, (12,))
    index, score = st.PPR(pairs, size, backend=backend).topk(source, k)
    assert overlap(index, exact_ppr(pairs, size, source), k) >= 0.99
    assert (score >= 0).all() and (score[:, :-1] >= score[:, 1:]).all()


def test_result_does_not_depend_on_the_batch(backend, two_threads):
    ppr, source = st.PPR(random_pairs(5000, 9000, skew=2), 5000, backend=backend), torch.arange(40)
    index, score = ppr.topk(source, 200)
    for row in (0, 17, 39):
        alone = ppr.topk(source[row : row + 1], 200)
        torch.testing.assert_close(alone[1][0], score[row])
        assert set(alone[0][0].tolist()) == set(index[row].tolist())


def test_bad_input_is_named(backend):
    with pytest.raises(ValueError, match="edge_index"):
        st.PPR(edges((0, 3)), 3, backend=backend)
    with pytest.raises(ValueError, match="restart"):
        st.PPR(edges((0, 1)), 3, restart=0, backend=backend)
    ppr = st.PPR(edges((0, 1)), 3, backend=backend)
    for source, k, name in (
        ([3], 1, "source"),
        ([-1], 1, "source"),
        ([0.5], 1, "source"),
        ([0], 0, "k"),
    ):
        with pytest.raises(ValueError, match=f"'{name}'"):
            ppr.topk(torch.tensor(source), k)
