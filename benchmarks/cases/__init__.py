"""The rows of the speed benchmark.

A case is a generator. Given a graph, it yields our runner and then, having checked that they give
the same result, a dictionary of its peers' runners. It yields nothing where it does not apply.
"""

import time
from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    work: str
    against: str
    floor: float  # The ratio to the best peer below which a figure is marked.
    build: Callable


CASES = {"pairs": [], "triples": []}


def case(kinds, work, against="", floor=2):
    def register(build):
        for kind in kinds.split():
            CASES[kind].append(Case(work, against, floor, build))
        return build

    return register


class Run:
    """A call that handles ``items`` items. Where it ``reports``, it returns its own seconds."""

    memory = None  # Set by a runner whose work is in another process.

    def __init__(self, function, items=1, reports=False):
        self.function, self.items, self.reports = function, items, reports

    def time(self):
        started = time.perf_counter()
        result = self.function()
        return (result if self.reports else time.perf_counter() - started) / self.items
