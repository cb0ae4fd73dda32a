"""The link-prediction sets of the Open Graph Benchmark."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_spottarget.graph.checks import check_edges, check_ids
from torch_spottarget.graph.links import Links

Splits = dict[str, Links]


def ogb_splits(
    splits: Mapping[str, Mapping[str, Any]], sizes: Mapping[str, int] | None = None
) -> tuple[Splits, Splits, bool]:
    """The positives and the negatives of OGB's dictionaries, and whether links are directed.

    Negatives that belong to one positive have its position as their ``owner``. Typed entities are
    numbered in one sequence, by the ``sizes`` of their types or else by their largest ids.
    """
    start = _type_offsets(splits, sizes)
    positives, negatives = {}, {}
    for name, split in splits.items():
        if "edge" in split:
            year = torch.as_tensor(split["year"]).view(-1) if "year" in split else None
            positives[name] = Links(_pairs(f"{name}['edge']", split["edge"]), time=year)
            if "edge_neg" in split:
                negatives[name] = Links(_pairs(f"{name}['edge_neg']", split["edge_neg"]))
            continue
        keys = ("head", "tail") if "head" in split else ("source_node", "target_node")
        if not all(key in split for key in keys):
            raise ValueError(f"'{name}' is none of OGB's forms: it has the keys {list(split)}")
        shifts = [_shift(split.get(f"{key}_type"), start) for key in keys]
        ends = [check_ids(key, split[key]) + shift for key, shift in zip(keys, shifts, strict=True)]
        relation = check_ids("relation", split["relation"]) if "relation" in split else None
        positives[name], false = Links(torch.stack(ends), relation), []
        for side, key in enumerate(keys):
            if f"{key}_neg" in split:
                others = check_ids(f"{key}_neg", split[f"{key}_neg"]) + shifts[side][:, None]
                owner = torch.arange(len(others)).repeat_interleave(others.size(1))
                false.append(_corrupt(positives[name], owner, side, others))
        if false:
            negatives[name] = Links.cat(false)
    return positives, negatives, "edge" not in splits["train"]


def _corrupt(links: Links, owner: Tensor, side: int, others: Tensor) -> Links:
    copies = links[owner]
    copies.edge_index[side] = others.flatten()
    return Links(copies.edge_index, copies.edge_type, owner=owner)


def _pairs(name: str, value: Any) -> Tensor:
    return check_edges(name, torch.as_tensor(value).t()).contiguous()


def _type_offsets(
    splits: Mapping[str, Mapping[str, Any]], sizes: Mapping[str, int] | None
) -> dict[str, int]:
    kinds = sorted(
        {k for s in splits.values() for e in ("head", "tail") for k in s.get(f"{e}_type", ())}
    )
    if sizes is None:
        ids = [s[key] for s in splits.values() for key in s if kinds and not key.endswith("_type")]
        sizes = dict.fromkeys(kinds, 1 + max((int(part.max()) for part in ids), default=0))
    return dict(zip(sizes, np.cumsum([0, *sizes.values()]).tolist(), strict=False))


def _shift(kinds: Any, start: dict[str, int]) -> Tensor:
    return (
        torch.zeros(1, dtype=torch.long)
        if kinds is None
        else torch.tensor([start[k] for k in kinds])
    )
