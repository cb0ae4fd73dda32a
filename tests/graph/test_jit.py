import numba
import pytest
import torch

from torch_spottarget.graph import jit


def test_compiles_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])

    def double(x):
        return 2 * x

    with pytest.raises(RuntimeError):
        numba.njit(cache=True)(double)
    assert jit.kernel(double)(4) == 8


def test_thread_map_keeps_order_and_passes_errors_on(two_threads):
    assert jit.thread_map(lambda i: i * i, range(50)) == [i * i for i in range(50)]
    with pytest.raises(ZeroDivisionError):
        jit.thread_map(lambda i: 1 / (i - 7), range(50))


def test_own_threads_gives_them_back(two_threads):
    with pytest.raises(KeyError), jit.own_threads() as threads:
        assert (threads, torch.get_num_threads()) == (2, 1)
        raise KeyError
    assert torch.get_num_threads() == 2
