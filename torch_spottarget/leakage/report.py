"""What an audit found."""

from dataclasses import asdict, dataclass
from typing import Any

from torch_spottarget.leakage.tabular import Rows, Tabular

# Each kind of finding: whether it spoils the evaluation, and what it counts.
KINDS = {
    "in_graph": (True, "edges are in the message graph"),
    "duplicated": (True, "edges are in the message graph more than once"),
    "reversed": (True, "edges are in the message graph, reversed"),
    "reverse_store": (True, "edges are in the message graph's reverse edge type"),
    "future": (True, "edges are predicted from edges of their own time or later"),
    "overlap": (True, "edges are also positives of an earlier split"),
    "negative_is_edge": (True, "negatives are edges"),
    "shared_negative": (True, "negatives are also validation negatives"),
    "val_in_test_graph": (False, "edges are in the test graph (the keep_val protocol)"),
    "target_in_graph": (False, "targets are in the training graph (SpotTarget hides them)"),
    "symmetric_relation": (False, "triples have their reverse in training, under their relation"),
    "inverse_relation": (False, "triples have their reverse in training, under another relation"),
    "unseen_node": (False, "edges have an end without training edges"),
}


class LeakageError(ValueError):
    """Held-out edges, or their labels, can be seen by the model."""


@dataclass(frozen=True)
class Finding:
    """``count`` of a split's ``total`` edges, or negatives, are of one ``kind``."""

    kind: str
    split: str
    count: int
    total: int
    examples: list[str]
    edge_type: str | None = None

    @property
    def is_leak(self) -> bool:
        return KINDS[self.kind][0]

    @property
    def message(self) -> str:
        which = self.split if self.edge_type is None else f"{self.split} {self.edge_type}"
        share = f"{self.count:,} of {self.total:,} ({self.count / self.total:.1%})"
        return f"{share} {which} {KINDS[self.kind][1]}"


@dataclass(frozen=True, repr=False)
class LeakageReport(Tabular):
    """The findings of :func:`~torch_spottarget.audit`, leaks first. Prints as a table."""

    findings: list[Finding]

    @property
    def ok(self) -> bool:
        """Whether nothing leaks. There may still be findings for information."""
        return not any(finding.is_leak for finding in self.findings)

    def count(self, kind: str, split: str | None = None) -> int:
        """The number found of one kind, in ``"train"``, ``"val"``, ``"test"`` or all."""
        if kind not in KINDS:
            raise ValueError(f"'kind' must be one of {', '.join(KINDS)}, got {kind!r}")
        return sum(f.count for f in self.findings if f.kind == kind and split in (None, f.split))

    def raise_if_leaking(self) -> None:
        """Raises a :class:`LeakageError` that lists the leaks, if there are any."""
        if not self.ok:
            leaks = (f"{f.message}, such as {f.examples[0]}" for f in self.findings if f.is_leak)
            raise LeakageError("the splits leak: " + "; ".join(leaks))

    def to_dict(self) -> dict[str, Any]:
        rows = [{**asdict(f), "leak": f.is_leak, "message": f.message} for f in self.findings]
        return {"ok": self.ok, "findings": rows}

    def tables(self) -> dict[str, Rows]:
        rows = [
            ["LEAK" if f.is_leak else "info", f.message, "\n".join(f.examples)]
            for f in self.findings
        ]
        return {"Audit": (["", "finding", "examples"], rows)} if rows else {}

    def conclusion(self) -> str:
        return "The splits are clean." if self.ok else "The splits leak."
