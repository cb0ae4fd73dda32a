"""Names and their ids."""

import difflib
from collections.abc import Sequence
from functools import cached_property
from typing import Any

_SUGGESTION_POOL = 50_000


class Vocabulary:
    """Distinct names, numbered from ``start``.

    Args:
        kind: What the names are of, for messages.
    """

    def __init__(self, names: Sequence[str], kind: str, start: int = 0) -> None:
        self.names, self.kind, self.start = names, kind, start

    @cached_property
    def ids(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self.names, self.start)}

    def id(self, name: Any, argument: str) -> int:
        """The id of ``name``. The error for an unknown one names ``argument``, and near misses."""
        text = str(name).strip()
        if text in self.ids:
            return self.ids[text]
        folded, pool = text.casefold(), self.names
        if len(pool) > _SUGGESTION_POOL:
            pool = [n for n in pool if n[:2].casefold() == folded[:2]][:_SUGGESTION_POOL]
        spelled = {candidate.casefold(): candidate for candidate in pool}
        close = [repr(spelled[match]) for match in difflib.get_close_matches(folded, spelled)]
        hint = f" Did you mean {' or '.join(close)}?" if close else ""
        raise ValueError(f"'{argument}' is {text!r}, but the graph has no such {self.kind}.{hint}")
