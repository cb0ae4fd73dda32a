"""Giving a named graph three clean splits."""

from dataclasses import dataclass, replace

import torch

from torch_spottarget.datasets.named_graph import NamedGraph
from torch_spottarget.graph.links import Links, matches
from torch_spottarget.graph.rng import generator
from torch_spottarget.graph.stores import EDGE
from torch_spottarget.leakage.held_out import leaking_edges
from torch_spottarget.leakage.splits import SPLITS, assign, check_shares, distinct


@dataclass(frozen=True)
class Splitting:
    """How links are held out.

    Attributes:
        num_val: The share, or count, for validation, if the data has no such split.
        num_test: Likewise for testing.
        keep_val: Puts the validation links into the graph on which the test links are scored.
    """

    num_val: float = 0.05
    num_test: float = 0.1
    keep_val: bool = False

    def __post_init__(self) -> None:
        check_shares(num_val=self.num_val, num_test=self.num_test)
        if not self.num_val:
            raise ValueError("'num_val' must be above 0: the best weights are chosen on validation")


def repair(graph: NamedGraph) -> NamedGraph:
    """Removes from each split what a later one holds out, and negatives that are not negative."""
    splits, negatives, notes = dict(graph.splits), dict(graph.negatives), list(graph.notes)
    reverses = graph.reverses()
    for name, later in (("val", ["test"]), ("train", ["val", "test"])):
        held_out = [(EDGE, graph.splits[other]) for other in later if other in graph.splits]
        if name in splits and held_out:
            leaks = leaking_edges({EDGE: splits[name]}, held_out, reverses)[EDGE]
            if count := int(leaks.sum()):
                timed = splits[name].time is not None
                what = "are not earlier than the held-out ones" if timed else "are held out too"
                if count == len(leaks):
                    raise ValueError(f"all the links of the {name} split {what}: split them anew")
                splits[name] = splits[name][~leaks]
                notes.append(f"removed {count:,} {name} link(s) that {what}")
    for name, links in graph.negatives.items():
        true = graph.splits[name] if graph.splits[name].time is not None else graph.links()
        taken = [true, *([negatives["val"]] if name == "test" and "val" in negatives else [])]
        wrong = [
            matches(Links(links.edge_index), reverses.both(EDGE, part)[EDGE]) for part in taken
        ]
        negatives[name] = links[~torch.stack(wrong).any(0)]
    whole = {k: v for k, v in graph.rivals.items() if splits[k] is graph.splits[k]}
    return replace(graph, splits=splits, negatives=negatives, rivals=whole, notes=notes)


def split_graph(graph: NamedGraph, settings: Splitting, seed: int) -> NamedGraph:
    """Merges copies, repairs supplied splits and draws the missing ones. Notes say how many.

    Supplied negatives, and their positives, stay as they are. Data that comes with a validation
    split but no test split is left without one.
    """
    repaired = repair(replace(graph, negatives={}))
    splits, notes = dict(repaired.splits), list(repaired.notes)
    for name, links in repaired.splits.items():
        if name in graph.rivals or (name in graph.negatives and links is graph.splits[name]):
            splits[name] = graph.splits[name]
            continue
        if graph.relations is None:
            is_loop = links.edge_index[0] == links.edge_index[1]
            notes += [f"left out {int(is_loop.sum()):,} loop(s) of the {name} links"] * bool(
                is_loop.any()
            )
            links = links[~is_loop]
        first = distinct(links, links.flip() if graph.undirected else None)
        if copies := len(links) - len(first):
            either = ", in either direction" if graph.undirected else ""
            notes.append(f"merged {copies:,} duplicate(s) of the {name} links{either}")
        splits[name] = links[first]
    if "val" not in splits:
        links, num_test = splits["train"], 0 if "test" in splits else settings.num_test
        part = assign(links, settings.num_val, num_test, generator(seed, 0))
        splits |= {
            name: links[part == i] for i, name in enumerate(SPLITS) if bool((part == i).any())
        }
    ordered = {name: splits[name] for name in SPLITS if len(splits.get(name, ()))}
    return replace(graph, splits=ordered, notes=notes)
