"""Settings by name: checking them against their dataclasses, and storing them as JSON."""

import difflib
import math
from collections.abc import Sequence
from dataclasses import fields
from numbers import Real
from typing import Any


def checked(settings: dict[str, Any], groups: Sequence[Any], owner: str) -> dict[str, Any]:
    """Those that are not ``None``, once the dataclasses in ``groups`` have accepted them."""
    known = [field.name for kind in groups for field in fields(kind)]
    for name in settings.keys() - known:
        close = difflib.get_close_matches(name, known, 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"It has {', '.join(known)}."
        raise ValueError(f"a {owner} has no setting {name!r}. {hint}")
    settings = {name: value for name, value in settings.items() if value is not None}
    for kind in groups:
        build(kind, settings)
    return settings


def build(kind: Any, settings: dict[str, Any]) -> Any:
    values = {field.name: settings[field.name] for field in fields(kind) if field.name in settings}
    for name, value in values.items():
        default = kind.__dataclass_fields__[name].default
        one_each = name.endswith("_ratio") and not isinstance(value, str | dict)
        expected = type(default) if isinstance(default, str | bool) else Real
        if not (value is None or one_each or isinstance(value, expected)):
            raise ValueError(f"'{name}' cannot be {value!r}")
    return kind(**values)


def to_json(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return "inf" if value == math.inf else list(value) if isinstance(value, tuple) else value


def from_json(value: Any) -> Any:
    return math.inf if isinstance(value, str) and value == "inf" else value
