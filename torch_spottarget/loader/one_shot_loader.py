"""Mini-batches of one-shot subgraphs."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from torch_spottarget.graph.rng import generator
from torch_spottarget.graph.stores import Graph
from torch_spottarget.graph.triples import triple_set, with_inverses
from torch_spottarget.loader.shuffling import with_lean_shuffle
from torch_spottarget.ops.one_shot import Ratio
from torch_spottarget.transforms.one_shot_subgraph import OneShotSubgraph

_SUBGRAPH_OPTIONS = "edge_ratio max_nodes max_edges restart heuristic num_relations features device"


class OneShotLoader(torch.utils.data.DataLoader[int]):
    """Yields what :class:`OneShotSubgraph` gives for each batch of queries, and their ``input_id``.

    Args:
        data: The facts: ``edge_index`` and ``edge_type``, without inverses.
        queries: ``[3, Q]`` heads, relations and answers, which each batch hides; or ``[2, Q]``.
        node_ratio: The share of the nodes in a subgraph.
        batch_size: Queries in a batch.
        known: ``[3, n]`` true triples beyond the facts, such as all held-out ones. They are
            filtered from the loss and the ranks, and are no part of any subgraph.
        seed: Fixes the order under ``shuffle``.
        **kwargs: The options of :class:`OneShotSubgraph` and of torch's ``DataLoader``.

    Example:
        >>> loader = OneShotLoader(data, test_triples, node_ratio=0.1, known=held_out)
        >>> ranks = torch.cat([model.rank(batch) for batch in loader])
    """

    def __init__(
        self,
        data: Graph,
        queries: Tensor,
        node_ratio: Ratio = 0.1,
        batch_size: int = 16,
        *,
        known: Tensor | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        options = {name: kwargs.pop(name) for name in _SUBGRAPH_OPTIONS.split() if name in kwargs}
        self._subgraphs = OneShotSubgraph(node_ratio, **options).bind(data)
        self.queries, self._known = self._check("queries", queries, (2, 3)), None
        if known is not None:
            facts = self._subgraphs.facts
            every = torch.cat([facts.triples, self._check("known", known, (3,))], 1)
            self._known = triple_set(with_inverses(every, facts.num_relations))
        if self._subgraphs.device.type != "cpu" and kwargs.get("num_workers"):
            raise ValueError("'num_workers' must be 0 where 'device' samples on a GPU")
        if seed is not None:
            kwargs.setdefault("generator", generator(seed))
        positions: Any = range(self.queries.size(1))
        super().__init__(
            positions,
            batch_size,
            collate_fn=self._collate,
            **with_lean_shuffle(kwargs, len(positions)),
        )

    def _check(self, name: str, value: Any, rows: tuple[int, ...]) -> Tensor:
        value = torch.as_tensor(value)
        if value.dim() != 2 or len(value) not in rows:
            shapes = " or ".join(f"[{count}, n]" for count in rows)
            raise ValueError(f"'{name}' must have shape {shapes}, got {list(value.shape)}")
        return self._subgraphs.check(value, (name, name, name))

    def _collate(self, positions: list[int]) -> Data:
        batch = self._subgraphs(self.queries[:, positions], self._known)
        batch.input_id = batch.n_id.new_tensor(positions)
        return batch
