"""Each fused op against its plain torch form, in values and gradients."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from torch_spottarget.graph import threads
from torch_spottarget.ops import dense, edges_torch
from torch_spottarget.ops.aggregate import aggregate
from torch_spottarget.ops.attention import edge_logits
from torch_spottarget.ops.gru import gru_step

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs triton")
GPU = "cuda" if torch.cuda.is_available() else "cpu"
NUMBA = ["serial", "threads"]
every_version = pytest.mark.parametrize(
    "version", [*NUMBA, "torch", pytest.param("triton", marks=needs_triton)], indirect=True
)


@pytest.fixture
def version(request, monkeypatch, two_threads):
    """The versions for a GPU run on one if there is one, else on CPU tensors."""
    monkeypatch.setenv("SPOTTARGET_KERNELS", "auto" if request.param in NUMBA else request.param)
    monkeypatch.setattr(edges_torch, "_BLOCK", 10_000)
    if request.param == "threads":
        monkeypatch.setattr(threads, "_GRAIN", 1)
    with torch.device("cpu" if request.param in NUMBA else GPU):
        yield


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def assert_same(function, inputs):
    fused, plain = function(True), function(False)
    assert fused.grad_fn.name() != plain.grad_fn.name()
    grad = torch.randn_like(plain)
    results = [(out, *torch.autograd.grad(out, inputs, grad)) for out in (fused, plain)]
    torch.testing.assert_close(*results, atol=3e-4, rtol=1e-4)


@pytest.mark.parametrize("message", ["mul", "add", "rotate"])
@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
@pytest.mark.parametrize("width", [6, 32, 50])
@every_version
def test_relational_messages(version, message, aggr, width):
    edge_index, kind = torch.randint(600, (2, 1500)), torch.randint(5, (1500,))
    x, weight, relation = inputs = leaves((600, width), (1500, 1), (5, width))
    options = {"relation": relation, "relation_index": kind, "message": message, "aggr": aggr}
    assert_same(lambda f: aggregate(x, edge_index, 610, weight=weight, fused=f, **options), inputs)


@every_version
def test_equal_maxima_share_the_gradient(version):
    (x,) = leaves((3, 4))
    edge_index = torch.tensor([[0, 0, 1], [2, 2, 2]])
    assert_same(lambda f: aggregate(x, edge_index, 3, aggr="max", fused=f), [x])


@every_version
def test_heads(version):
    edge_index = torch.randint(600, (2, 1500))
    x, weight = inputs = leaves((600, 15), (1500, 3))
    assert_same(lambda f: aggregate(x, edge_index, 600, weight=weight, fused=f), inputs)


@pytest.mark.parametrize("heads, width, slope", [(1, 4, 0.0), (3, 20, 0.2)])
@every_version
def test_attention(version, heads, width, slope):
    i, j = torch.randint(600, (900,)), torch.randint(30, (900,))
    left, right, vector = inputs = leaves((600, heads * width), (30, heads * width), (heads, width))
    assert_same(lambda f: edge_logits(left, right, i, j, vector, slope, f), inputs)


@pytest.mark.parametrize("width", [1, 7, 32, 40])
@pytest.mark.parametrize("rows, known", [(1, 0), (70, 33), (131, 131)])
@pytest.mark.parametrize("version", NUMBA, indirect=True)
def test_gru(version, width, rows, known):
    cell = torch.nn.GRUCell(width, width)
    x, state = leaves((rows, width), (known, width))
    assert_same(lambda f: gru_step(cell, 5 * x, state, f), [x, state, *cell.parameters()])


@every_version
def test_nothing_of_edges_by_width_is_kept(version):
    edge_index, sizes = torch.randint(20, (2, 900)), []
    x, relation, vector = leaves((20, 32), (20, 32), (1, 32))
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        weight = edge_logits(x, relation, *edge_index, vector)
        aggregate(x, edge_index, 20, weight=weight, relation=relation, relation_index=edge_index[0])
    assert max(sizes) == 900


@needs_triton
def test_the_triton_kernels_compile_for_sm_90():
    environment = {name: v for name, v in os.environ.items() if name != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_triton.py")
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    compiled = {line.split()[0] for line in done.stdout.splitlines()}
    assert compiled == {"_scatter", "_scatter_backward", "_logits", "_logits_backward"}


@pytest.mark.parametrize("shape", [(1, 1), (7, 40), (48, 16)])
@pytest.mark.parametrize("has_bias, added", [(False, None), (True, None), (False, 70), (True, 131)])
@pytest.mark.parametrize("version", NUMBA, indirect=True)
def test_linear(version, monkeypatch, shape, has_bias, added):
    monkeypatch.setattr(dense, "_WIDE", True)
    monkeypatch.setattr(dense, "_FEWEST_PRODUCTS", 0)
    x, weight, bias, plus = leaves((131, shape[1]), shape, shape[:1], (added or 0, shape[0]))
    given = x, weight, bias if has_bias else None, plus if added else None
    assert_same(lambda f: dense.linear(*given, f), [t for t in given if t is not None])
