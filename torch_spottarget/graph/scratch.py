"""Working arrays that are as large as the graph, and so are made once and reused."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


class Scratch:
    """Lends each thread its own. A borrower leaves them as it found them."""

    def __init__(self) -> None:
        self._free: dict[str, list[Any]] = {}

    @contextmanager
    def lend(self, name: str, make: Callable[[], Any]) -> Iterator[Any]:
        """Yields what ``make`` gave for ``name``. After an error it is never lent again."""
        free = self._free.setdefault(name, [])
        try:
            arrays = free.pop()
        except IndexError:
            arrays = make()
        yield arrays
        free.append(arrays)
