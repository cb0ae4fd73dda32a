"""Which paths carried an answer: those without which its score falls."""

import copy
import heapq
from collections import defaultdict

import torch
from torch_geometric.data import Data

from torch_spottarget.nn.one_shot_reasoner import OneShotReasoner
from torch_spottarget.ops.traversal import hop_order

_CANDIDATES = 32
_MAX_STEPS = 20_000


@torch.no_grad()
def explain_answer(
    model: OneShotReasoner, batch: Data, answer: int
) -> list[tuple[float, list[int]]]:
    """For a batch of one query: the fall in the score of the entity ``answer`` when each of some
    paths is cut, and that path's edges; largest first, and only falls."""
    found = (batch.n_id == answer).nonzero().view(-1)
    if not len(found):
        return []
    node, out = int(found), []
    whole = float(model(batch)[node])
    for path in _likeliest_paths(batch, node, model.architecture.num_layers):
        kept, cut = ~torch.isin(batch.e_id, batch.e_id[path]), copy.copy(batch)
        cut.edge_index, cut.edge_type = batch.edge_index[:, kept], batch.edge_type[kept]
        out.append((whole - float(model(cut)[node]), path))
    return sorted((item for item in out if item[0] > 0), reverse=True)


def _likeliest_paths(batch: Data, goal: int, num_hops: int) -> list[list[int]]:
    """Simple paths from the head, by their chance under a random walk: short, and not by hubs."""
    order = hop_order(batch.edge_index, batch.n_id.new_tensor([goal]), batch.num_nodes, num_hops)
    hops = torch.searchsorted(
        torch.tensor(order.num_nodes), order.new_id.cpu(), right=True
    ).tolist()
    leaving = defaultdict(list)
    for edge, (source, target) in enumerate(batch.edge_index.t().tolist()):
        leaving[source].append((edge, target))
    out: list[list[int]] = []
    queue: list[tuple[int, list[int], list[int]]] = [(1, [int(batch.query_index)], [])]
    for _ in range(_MAX_STEPS):
        if not queue or len(out) == _CANDIDATES:
            break
        odds, nodes, edges = heapq.heappop(queue)
        if nodes[-1] == goal:
            out += [edges] * bool(edges)
            continue
        for edge, target in leaving[nodes[-1]]:
            if target not in nodes and len(edges) + 1 + hops[target] <= num_hops:
                ahead = odds * (1 if target == goal else len(leaving[target]))
                heapq.heappush(queue, (ahead, [*nodes, target], [*edges, edge]))
    return out
