import os
from pathlib import Path

import pytest
import torch

if not torch.cuda.is_available():  # Before PyG imports Triton.
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    from torch_spottarget.datasets.benchmarks import BENCHMARKS

    def refuse(folder):
        raise OSError("tests download nothing")

    for name, (folder, _) in BENCHMARKS.items():
        monkeypatch.setitem(BENCHMARKS, name, (folder, refuse))


@pytest.fixture(scope="session")
def real():
    """The folder of real graphs."""
    if not os.environ.get("SPOTTARGET_DATA"):
        pytest.skip("SPOTTARGET_DATA is not set")
    return Path(os.environ["SPOTTARGET_DATA"]).resolve()


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
