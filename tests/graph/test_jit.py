import numba
import pytest

from torch_spottarget.graph import jit


def test_compiles_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])

    def double(x):
        return 2 * x

    with pytest.raises(RuntimeError):
        numba.njit(cache=True)(double)
    assert jit.kernel(double)(4) == 8
