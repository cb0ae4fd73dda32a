"""Scoring pairs with the model of ``LinkPredictor``, on a given graph."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from torch_spottarget.graph.links import Links
from torch_spottarget.ops.enclosing import Enclosures
from torch_spottarget.ops.evidence import HEURISTICS, Evidence
from torch_spottarget.tasks.distributed import ALONE, Team
from torch_spottarget.tasks.link_model import LinkModel, message_graph


class Scorer:
    """Scores pairs on the graph ``links``, with the weights that the model has now."""

    def __init__(self, model: LinkModel, links: Links, team: Team = ALONE) -> None:
        self.model, self.links, self.team = model, links, team
        self._z: Tensor | None = None

    def rows(self, pairs: Tensor) -> Tensor:
        """The structural evidence, which does not depend on the weights."""
        return self._each(self._evidence, pairs)

    def forget_weights(self) -> None:
        self._z = None

    @torch.no_grad()
    def network(self, pairs: Tensor) -> Tensor:
        model = self.model
        if model.settings.model == "seal":
            return self._each(
                lambda p: model.classify(model.enclose(self._enclosures, Links(p))), pairs, 256
            )
        return self._each(self._decode, pairs)

    @torch.no_grad()
    def from_rows(self, rows: Tensor) -> Tensor:
        """``[n, len(PARTS) - 1]``: every part but the network."""
        assert self.model.evidence is not None
        logits = self.model.evidence(rows.to(self.model.blend.device)).cpu()
        return torch.cat([logits[:, None], rows[:, : len(HEURISTICS)]], 1)

    def __call__(self, pairs: Tensor) -> Tensor:
        """``[n]`` logits."""
        blend, out = self.model.blend.cpu(), torch.zeros(pairs.size(1))
        if len(out) and blend[0]:
            out += blend[0] * self.network(pairs)
        if len(out) and blend[1:].any():
            out += self._each(lambda p: self.from_rows(self._evidence(p)) @ blend[1:], pairs)
        return out

    def _each(
        self, function: Callable[[Tensor], Tensor], pairs: Tensor, size: int = 1 << 15
    ) -> Tensor:
        return torch.cat(self.team.map(lambda part: function(part).cpu(), pairs.split(size, 1)))

    def _decode(self, pairs: Tensor) -> Tensor:
        model, device = self.model, self.model.blend.device
        if self._z is None:
            graph = message_graph(self.links, model.num_nodes, False)
            self._z = model.encode(graph.edge_index.to(device))
        return model.decode(self._z, pairs.to(device))

    @cached_property
    def _evidence(self) -> Evidence:
        model = self.model
        return Evidence(self.links, model.num_nodes, model.directed, model.compared_features())

    @cached_property
    def _enclosures(self) -> Enclosures:
        return Enclosures(Links(self.links.edge_index), self.model.num_nodes)
