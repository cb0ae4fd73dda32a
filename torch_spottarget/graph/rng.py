"""Random generators that follow from a seed."""

from typing import Any

import numpy as np
import torch


class _Generator(torch.Generator):
    """torch's own pickles its state as a temporary tensor, which a spawned worker cannot open."""

    def __reduce__(self) -> Any:
        return _restore, (self.get_state().numpy(),)


def _restore(state: np.ndarray) -> torch.Generator:
    return _Generator().set_state(torch.from_numpy(state))


def derive_seed(*parts: int) -> int:
    return int(np.random.SeedSequence([part % 2**64 for part in parts]).generate_state(1)[0])


def generator(*parts: int) -> torch.Generator:
    """A stream of its own for each sequence of ``parts``."""
    return _Generator().manual_seed(derive_seed(*parts))
