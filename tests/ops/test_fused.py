"""Each fused op against its plain torch form, in values and gradients."""

import pytest
import torch

from torch_spottarget.ops import fusing
from torch_spottarget.ops.aggregate import aggregate
from torch_spottarget.ops.attention import edge_logits
from torch_spottarget.ops.gru import gru_step


@pytest.fixture(autouse=True, params=["serial", "threads"])
def threads(request, monkeypatch, two_threads):
    if request.param == "threads":
        monkeypatch.setattr(fusing, "_GRAIN", 1)


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def assert_same(function, inputs):
    fused, plain = function(True), function(False)
    assert fused.grad_fn.name() != plain.grad_fn.name() or "Div" in fused.grad_fn.name()
    grad = torch.randn_like(plain)
    results = [(out, *torch.autograd.grad(out, inputs, grad)) for out in (fused, plain)]
    torch.testing.assert_close(*results, atol=3e-4, rtol=1e-4)


@pytest.mark.parametrize("message", ["mul", "add", "rotate"])
@pytest.mark.parametrize("aggr", ["sum", "mean", "max"])
@pytest.mark.parametrize("width", [6, 32, 50])
def test_relational_messages(message, aggr, width):
    edge_index, kind = torch.randint(600, (2, 1500)), torch.randint(5, (1500,))
    x, weight, relation = inputs = leaves((600, width), (1500, 1), (5, width))
    options = {"relation": relation, "relation_index": kind, "message": message, "aggr": aggr}
    assert_same(lambda f: aggregate(x, edge_index, 610, weight=weight, fused=f, **options), inputs)


def test_equal_maxima_share_the_gradient():
    (x,) = leaves((3, 4))
    edge_index = torch.tensor([[0, 0, 1], [2, 2, 2]])
    assert_same(lambda f: aggregate(x, edge_index, 3, aggr="max", fused=f), [x])


def test_heads():
    edge_index = torch.randint(600, (2, 1500))
    x, weight = inputs = leaves((600, 15), (1500, 3))
    assert_same(lambda f: aggregate(x, edge_index, 600, weight=weight, fused=f), inputs)


@pytest.mark.parametrize("heads, width, slope", [(1, 4, 0.0), (3, 20, 0.2)])
def test_attention(heads, width, slope):
    i, j = torch.randint(600, (900,)), torch.randint(30, (900,))
    left, right, vector = inputs = leaves((600, heads * width), (30, heads * width), (heads, width))
    assert_same(lambda f: edge_logits(left, right, i, j, vector, slope, f), inputs)


@pytest.mark.parametrize("width", [1, 7, 32, 40])
@pytest.mark.parametrize("rows, known", [(1, 0), (70, 33), (131, 131)])
def test_gru(width, rows, known):
    cell = torch.nn.GRUCell(width, width)
    x, state = leaves((rows, width), (known, width))
    assert_same(lambda f: gru_step(cell, 5 * x, state, f), [x, state, *cell.parameters()])
