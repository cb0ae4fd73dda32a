"""The pairs that a mini-batch starts from: its labelled pairs, then their drawn negatives."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.sampler import EdgeSamplerInput, NegativeSampling

from torch_spottarget.graph.checks import check_edges
from torch_spottarget.graph.jit import Array
from torch_spottarget.graph.links import time_dtype
from torch_spottarget.graph.stores import EdgeType, check_times


class Seeds:
    """The seed nodes of one batch, laid out as PyG's own sampler does.

    Attributes:
        ends: The sources and the targets. With triplet negatives there are more targets.
        time: Each pair's time.
    """

    def __init__(
        self,
        inputs: EdgeSamplerInput,
        key: EdgeType,
        size: tuple[int, int],
        negatives: NegativeSampling | None,
        arrivals: Mapping[str, Any],
        generator: torch.Generator,
    ) -> None:
        self.pairs = check_edges("edge_label_index", torch.stack([inputs.row, inputs.col]), size)
        self.count = self.pairs.size(1)
        self.ends, self._inputs = [self.pairs[0], self.pairs[1]], inputs
        self._triplet = negatives is not None and negatives.is_triplet()
        self._label, self.time = inputs.label, inputs.time
        if self.time is not None:
            self.time = check_times("edge_label_time", self.time, self.count).cpu()
        if negatives is not None:
            extra = math.ceil(self.count * negatives.amount)
            time = None if self.time is None else self.time[torch.arange(extra) % self.count]
            weights = negatives.src_weight, negatives.dst_weight
            for side in (1,) if self._triplet else (0, 1):
                arrival = arrivals.get(key[2 * side])
                drawn = _draw(extra, size[side], weights[side], arrival, time, generator)
                self.ends[side] = torch.cat([self.ends[side], drawn])
            if not self._triplet:
                label = torch.ones(self.count) if self._label is None else self._label
                self._label = torch.cat([label, label.new_zeros(extra, *label.shape[1:])])
                self.time = (
                    None if self.time is None or time is None else torch.cat([self.time, time])
                )

    def owners(self) -> Array:
        """The pair that each source, and then each target, belongs to."""
        return np.concatenate([np.arange(len(end)) % len(self.ends[0]) for end in self.ends])

    def metadata(self, source: Tensor, target: Tensor) -> tuple[Any, ...]:
        """What ``LinkLoader`` expects, given the seeds' local ids."""
        if not self._triplet:
            return self._inputs.input_id, torch.stack([source, target]), self._label, self.time
        negative = target[self.count :].view(-1, self.count).t().squeeze(-1)
        return self._inputs.input_id, source, target[: self.count], negative, self.time


def _draw(
    count: int,
    size: int,
    weight: Tensor | None,
    arrival: tuple[Tensor, Tensor] | None,
    time: Tensor | None,
    generator: torch.Generator,
) -> Tensor:
    """Random nodes; given the nodes' sorted times and order, only those that exist by ``time``."""
    if weight is not None and len(weight) != size:
        raise ValueError(f"'neg_sampling' needs {size} weights, got {len(weight)}")
    if weight is None and (arrival is None or time is None):
        return torch.randint(size, (count,), generator=generator)
    order, present = None, torch.full((count,), size)
    if arrival is not None and time is not None:
        dtype, order = time_dtype(arrival[0], time), arrival[1]
        present = torch.searchsorted(arrival[0].to(dtype), time.to(dtype), right=True).clamp_(min=1)
    point = torch.rand(count, dtype=torch.float64, generator=generator)
    if weight is None:
        rank = (point * present).long()
    else:
        total = (weight if order is None else weight[order]).double().cumsum(0)
        rank = torch.searchsorted(total, point * total[present - 1], right=True).minimum(
            present - 1
        )
    return rank if order is None else order[rank]
