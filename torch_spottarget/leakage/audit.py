"""The checks of the leakage audit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.jit import Array, ids
from torch_spottarget.graph.links import Links, at_or_after, count_copies, true_positions
from torch_spottarget.graph.stores import EDGE, EdgeType
from torch_spottarget.leakage.report import Finding, LeakageReport
from torch_spottarget.leakage.reverses import Reverses

Edges = dict[EdgeType, Links]
_EXAMPLES = 3


@dataclass
class Split:
    """What a model sees of one split, and what it is asked, by edge type."""

    messages: Edges
    positives: Edges
    negatives: Edges = field(default_factory=dict)


def describe_ids(key: EdgeType, link: Links) -> str:
    ends = link.edge_index[:, 0].tolist()
    relation = [] if link.edge_type is None else link.edge_type.tolist()
    return f"({', '.join(map(str, [ends[0], *relation, ends[1]]))})"


def check_splits(
    splits: dict[str, Split],
    reverses: Reverses,
    describe: Callable[[EdgeType, Links], str] = describe_ids,
) -> LeakageReport:
    """Audits ``"train"`` and whichever of ``"val"`` and ``"test"`` there are."""
    findings = []
    for key in dict.fromkeys(key for split in splits.values() for key in split.positives):
        for kind, split, links, mask in _Audit(splits, reverses, key).checks():
            if count := int(mask.count_nonzero()):
                rows = true_positions(mask)[:_EXAMPLES].tolist()
                examples = [describe(key, links[row : row + 1]) for row in rows]
                edge_type = None if key == EDGE else "-".join(key)
                findings.append(Finding(kind, split, count, len(links), examples, edge_type))
    return LeakageReport(sorted(findings, key=lambda finding: not finding.is_leak))


Check = tuple[str, str, Links, Tensor]


class _Audit:
    """The checks of one edge type. Each large set of edges is scanned once, for all questions."""

    def __init__(self, splits: dict[str, Split], reverses: Reverses, key: EdgeType) -> None:
        self.splits, self.reverses, self.key = splits, reverses, key
        self.positives, self.negatives = (
            {name: getattr(s, part)[key] for name, s in splits.items() if key in getattr(s, part)}
            for part in ("positives", "negatives")
        )
        self.held_out = {name: links for name, links in self.positives.items() if name != "train"}
        asked = {("+", name): links for name, links in self.held_out.items()}
        asked |= {("-", name): links for name, links in self.negatives.items()}
        self.asked = {label: links for label, links in asked.items() if len(links)}
        self.other = reverses.reverse(key, next(iter(self.positives.values()))[:0])[0]
        self._linked: dict[str, Array] = {}
        self._scans: list[tuple[Links, bool, dict[tuple[str, str, bool], Tensor]]] = []

    def checks(self) -> Iterator[Check]:
        for name, links in self.held_out.items():
            if len(links):
                yield from self._in_graphs(name, links)
                yield from self._overlap(name, links)
                yield from self._information(name, links)
        for name, links in self.negatives.items():
            if len(links):
                yield from self._negatives(name, links)
        train, targets = self.splits["train"].messages.get(self.key), self.positives.get("train")
        if train is not None and targets is not None and targets is not train:
            yield "target_in_graph", "train", targets, count_copies(targets, train) > 0

    def _copies(self, sign: str, name: str, among: Edges, reverse: bool) -> Tensor:
        """How often each asked pair, or its reverse, stands ``among`` some edges."""
        key = self.other if reverse else self.key
        if key not in among:
            return torch.zeros(len(self.asked[sign, name]), dtype=torch.long)
        edges, both = among[key], self.other == self.key
        for scanned, flipped, counts in self._scans:
            if (both or flipped == reverse) and _same(scanned, edges):
                return counts[sign, name, reverse]
        forms = {
            (*label, flip): self.reverses.reverse(self.key, links)[1] if flip else links
            for label, links in self.asked.items()
            for flip in ((False, True) if both else (reverse,))
        }
        counts = {}
        for columns in {(f.edge_type is None, f.time is None) for f in forms.values()}:
            alike = {
                k: f for k, f in forms.items() if (f.edge_type is None, f.time is None) == columns
            }
            found = count_copies(Links.cat(list(alike.values())), edges).cpu()
            counts |= dict(zip(alike, found.split([len(f) for f in alike.values()]), strict=True))
        self._scans.append((edges, reverse, counts))
        return counts[sign, name, reverse]

    def _either_way(self, sign: str, name: str, among: Edges) -> Tensor:
        return self._copies(sign, name, among, False) + self._copies(sign, name, among, True) > 0

    def _in_graphs(self, name: str, links: Links) -> Iterator[Check]:
        # A validation edge may be in the test graph, but in no earlier one.
        graphs = [
            s.messages for other, s in self.splits.items() if name == "test" or other != "test"
        ]
        direct, reverse = (
            torch.stack([self._copies("+", name, graph, flip) for graph in graphs]).amax(0)
            for flip in (False, True)
        )
        yield "in_graph", name, links, direct == 1
        yield "duplicated", name, links, direct > 1
        kind = "reversed" if self.other == self.key else "reverse_store"
        yield kind, name, links, (direct == 0) & (reverse > 0)
        times = [e.time.max() for g in graphs for e in g.values() if e.time is not None and len(e)]
        if links.time is not None and times:
            late = torch.stack([at_or_after(time, links.time) for time in times]).any(0).cpu()
            yield "future", name, links, late & (direct + reverse == 0)
        if name == "val" and "test" in self.splits:
            kept = self._either_way("+", name, self.splits["test"].messages)
            yield "val_in_test_graph", name, links, kept & (direct + reverse == 0)

    def _overlap(self, name: str, links: Links) -> Iterator[Check]:
        earlier = [
            split.positives
            for other, split in self.splits.items()
            if other not in (name, "test") and split.positives is not split.messages
        ]
        if earlier:
            found = [self._either_way("+", name, positives) for positives in earlier]
            yield "overlap", name, links, torch.stack(found).any(0)

    def _negatives(self, name: str, links: Links) -> Iterator[Check]:
        # In training, held-out edges are unknown. With times, other moments are history or future.
        splits = [self.splits[name]] if name == "train" else list(self.splits.values())
        among = [edges for split in splits for edges in (split.messages, split.positives)]
        if self.positives[name].time is not None:
            among = [self.splits[name].positives]
        found = [self._either_way("-", name, edges) for edges in among]
        yield "negative_is_edge", name, links, torch.stack(found).any(0)
        if name == "test" and "val" in self.splits:
            val = {key: replace(n, time=None) for key, n in self.splits["val"].negatives.items()}
            yield "shared_negative", name, links, self._either_way("-", name, val)

    def _information(self, name: str, links: Links) -> Iterator[Check]:
        train = self.splits["train"].messages
        if links.edge_type is not None and self.key[0] == self.key[2] and self.other is None:
            flipped, edges = replace(links.flip(), time=None), train[self.key]
            same = count_copies(flipped, edges)
            every = count_copies(Links(flipped.edge_index), edges)
            yield "symmetric_relation", name, links, same > 0
            yield "inverse_relation", name, links, every > same
        seen = [
            self._has_edges(kind, end)
            for kind, end in zip(self.key[::2], links.edge_index, strict=True)
        ]
        yield "unseen_node", name, links, ~(seen[0] & seen[1])

    def _has_edges(self, kind: str, nodes: Tensor) -> Tensor:
        if kind not in self._linked:
            ends = [
                ids(edges.edge_index[side])
                for key, edges in self.splits["train"].messages.items()
                for side in (0, 1)
                if key[2 * side] == kind and len(edges)
            ]
            linked = np.zeros(max([int(end.max()) + 2 for end in ends], default=1), bool)
            for end in ends:
                linked[end] = True
            self._linked[kind] = linked
        return torch.from_numpy(self._linked[kind].take(ids(nodes), mode="clip"))


def _same(a: Links, b: Links) -> bool:
    return all(
        x is y or (x is not None and y is not None and x.shape == y.shape and torch.equal(x, y))
        for x, y in zip(vars(a).values(), vars(b).values(), strict=True)
    )
