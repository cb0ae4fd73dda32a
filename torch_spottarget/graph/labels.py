"""The labelled pairs of a split, under either of PyG's two conventions."""

import torch
from torch import Tensor

from torch_spottarget.graph.checks import check_edges, check_ids
from torch_spottarget.graph.links import Links
from torch_spottarget.graph.stores import Store, check_times


def has_labels(store: Store) -> bool:
    return "edge_label_index" in store or "pos_edge_label_index" in store


def labelled_pairs(
    store: Store, size: tuple[int, int] | None = None
) -> tuple[Links, Tensor | None]:
    """All labelled pairs, with ``edge_label_type`` and ``edge_label_time``, and their labels."""
    if "pos_edge_label_index" in store:
        names = [name for name in ("pos", "neg") if f"{name}_edge_label_index" in store]
        parts = [_pairs(store, f"{name}_edge_label", size) for name in names]
        label = torch.arange(sum(map(len, parts))) < len(parts[0])
        return Links.cat(parts), label.to(parts[0].edge_index.device, torch.float)
    pairs, label = _pairs(store, "edge_label", size), store.get("edge_label")
    if label is not None and len(label) != len(pairs):
        raise ValueError(f"'edge_label' must hold {len(pairs)} labels, got {len(label)}")
    return pairs, label


def is_positive(pairs: Links, label: Tensor | None) -> Tensor:
    if label is None:
        return pairs.edge_index.new_ones(len(pairs), dtype=torch.bool)
    return label != 0 if label.dim() == 1 else (label != 0).flatten(1).any(1)


def positives_and_negatives(store: Store) -> tuple[Links, Links]:
    pairs, label = labelled_pairs(store)
    positive = is_positive(pairs, label)
    return (pairs if bool(positive.all()) else pairs[positive]), pairs[~positive]


def write_labels(store: Store, pairs: Links, label: Tensor | None) -> None:
    """Replaces a store's labels."""
    for name in [name for name in store if "edge_label" in name]:
        del store[name]
    store.edge_label_index, store.edge_label = pairs.edge_index, label
    store.edge_label_type, store.edge_label_time = pairs.edge_type, pairs.time


def _pairs(store: Store, prefix: str, size: tuple[int, int] | None) -> Links:
    edge_index = check_edges(f"{prefix}_index", store.get(f"{prefix}_index"), size)
    count, edge_type, time = edge_index.size(1), f"{prefix}_type", f"{prefix}_time"
    return Links(
        edge_index,
        check_ids(edge_type, store[edge_type], length=count) if edge_type in store else None,
        check_times(time, store[time], count) if time in store else None,
    )
