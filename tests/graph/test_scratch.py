import pytest
import torch

from torch_spottarget.graph import scratch


@pytest.fixture(autouse=True)
def nothing_spare(monkeypatch):
    monkeypatch.setattr(scratch, "_spare", {})


def filled(value, rows=4000):
    return scratch.allocate(torch.float32, torch.device("cpu"), rows, 128).fill_(value)


def test_memory_is_reused_only_after_its_last_view_is_gone():
    view = filled(1)[:10].numpy()
    address, other = view.ctypes.data, filled(2)
    assert (view == 1).all() and (other == 2).all()
    del view
    again = filled(3)
    assert again.data_ptr() == address and (other == 2).all()
    del again
    assert filled(4, rows=12_000).data_ptr() != address


def test_autograd_keeps_what_it_has_saved():
    weight = torch.ones(128, requires_grad=True)
    loss = (filled(1) * weight).sum()
    filled(2)
    loss.backward()
    assert (weight.grad == 4000).all()


def test_little_is_kept(monkeypatch):
    monkeypatch.setattr(scratch, "_MOST_SPARE", 5_000_000)
    held = [filled(1) for _ in range(6)]
    del held
    assert 0 < sum(map(len, scratch._spare.values())) <= 5_000_000
