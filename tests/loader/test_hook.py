"""The hook's own modes and refusals."""

import math

import pytest
import torch
from graphs import BUYS, both_ways, edges, global_edges, needs_pyg_lib, path, random_pairs, shop
from torch_geometric.data import Data
from torch_geometric.loader import LinkNeighborLoader
from torch_geometric.testing import MyFeatureStore, MyGraphStore
from ways import first_batch, make_loader

import torch_spottarget as st


@pytest.mark.parametrize("name", ["time", "edge_time", "edge_type"])
def test_timed_and_typed_graphs_need_attach(name):
    with pytest.raises(ValueError, match="attach"):
        st.SpotTargetHook(path(3, **{name: torch.zeros(4, dtype=torch.long)}))


def test_times_under_another_name_need_attach_too():
    options = {"time_attr": "year", "edge_label_time": torch.tensor([2])}
    with pytest.raises(ValueError, match="attach"):
        first_batch("hook", path(3, year=torch.arange(4)), [2], 9, edges((0, 1)), **options)


@needs_pyg_lib
@pytest.mark.parametrize("way", ["pyg hook", "pyg attach", "pyg transform"])
def test_heterogeneous_and_bidirectional_is_refused(way):
    data, pairs = shop(2, 2, edges((0, 1), (0, 0))), (BUYS, edges((0, 1)))
    with pytest.raises(ValueError, match="bidirectional"):
        first_batch(way, data, [-1], 9, pairs, subgraph_type="bidirectional")


@needs_pyg_lib
def test_edge_time_is_not_taken_for_node_time():
    data = Data(
        edge_index=both_ways(edges((0, 1), (0, 1))), time=torch.tensor([3, 5, 3, 5]), num_nodes=4
    )
    options = {"time_attr": "time", "edge_label_time": torch.tensor([5])}
    with pytest.raises(ValueError, match="as many edges as nodes"):
        make_loader("pyg attach", data, [-1], 9, edges((0, 1)), **options)


@needs_pyg_lib
def test_attach_keeps_a_hook_that_is_there():
    seen = []
    options = {"transform_sampler_output": lambda out: seen.append(len(out.row)) or out}
    first_batch("pyg attach", path(4), [-1], 9, edges((1, 2)), **options)
    assert seen == [2]


@needs_pyg_lib
def test_feature_and_graph_store():
    data, features, graph = path(5), MyFeatureStore(), MyGraphStore()
    features.put_tensor(torch.arange(5), group_name=None, attr_name="x", index=None)
    graph.put_edge_index(tuple(data.edge_index), edge_type=None, layout="coo", size=(5, 5))
    loader = LinkNeighborLoader(
        (features, graph), [-1], edge_label_index=(None, data.edge_index[:, :4]), batch_size=4
    )
    with pytest.raises(ValueError, match="degree"):
        st.SpotTargetHook.attach(loader, 2)
    st.SpotTargetHook.attach(loader, 2, degree=torch.tensor([1, 2, 2, 2, 1]))
    assert global_edges(next(iter(loader))) == {(1, 2), (2, 1), (2, 3), (3, 2)}


@needs_pyg_lib
@pytest.mark.parametrize("context", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers(context, two_threads):
    data = Data(edge_index=both_ways(random_pairs(40, 100)), num_nodes=40)
    options = {
        "num_workers": 2,
        "multiprocessing_context": context,
        "batch_size": 16,
        "timeout": 120,
    }
    for batch in make_loader("pyg attach", data, [-1], math.inf, data.edge_index, **options):
        targets = set(map(tuple, batch.n_id[batch.edge_label_index].t().tolist()))
        assert global_edges(batch) and not global_edges(batch) & targets
