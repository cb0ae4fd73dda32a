"""Every way into mini-batch training, behind one function."""

import pytest
from graphs import needs_pyg_lib
from torch_geometric.loader import LinkNeighborLoader

import torch_spottarget as st

FIRST = ["loader", "sampler"]  # These hide the targets before they draw.
AFTER = [
    "hook",
    "transform",
    *(
        pytest.param(way, marks=needs_pyg_lib)
        for way in ("pyg hook", "pyg attach", "pyg transform")
    ),
]
every_way = pytest.mark.parametrize("way", FIRST + AFTER)
_MODES = ("replace", "subgraph_type", "disjoint", "time_attr", "weight_attr", "temporal_strategy")


def make_loader(way, data, fanout, threshold, pairs, rule=None, **kwargs):
    """Without "pyg", the hook and the transform run behind our sampler with nothing hidden."""
    rule = rule or {}
    key, index = pairs if isinstance(pairs, tuple) else (None, pairs)
    kwargs = {"edge_label_index": pairs, "batch_size": index.size(1), **kwargs}
    if way == "loader":
        return st.SpotTargetLoader(data, fanout, threshold, **rule, **kwargs)
    if way == "sampler":
        modes = {name: kwargs[name] for name in _MODES if name in kwargs}
        sampler = st.SpotTargetSampler(data, fanout, threshold, edge_type=key, **rule, **modes)
        return LinkNeighborLoader(data, fanout, neighbor_sampler=sampler, **kwargs)
    if way.endswith("hook"):
        kwargs["transform_sampler_output"] = st.SpotTargetHook(
            data, threshold, edge_type=key, **rule
        )
    if way.endswith("transform"):
        kwargs["transform"] = st.SpotTarget(threshold, graph=data, edge_type=key, **rule)
    if not way.startswith("pyg"):
        return st.SpotTargetLoader(data, fanout, 0, **kwargs)
    loader = LinkNeighborLoader(data, fanout, **kwargs)
    if way == "pyg attach":
        st.SpotTargetHook.attach(loader, threshold, **rule)
    return loader


def first_batch(*args, **kwargs):
    return next(iter(make_loader(*args, **kwargs)))
