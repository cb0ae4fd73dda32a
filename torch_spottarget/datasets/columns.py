"""What the columns of a table mean."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields

import pyarrow as pa
import pyarrow.compute as pc

USUAL_NAMES = {
    "source": "source src head from subject start node1 entity1 id1 user customer gene drug1 query",
    "target": "target dst tgt dest destination tail to object end node2 entity2 id2 item product "
    "movie disease drug2",
    "relation": "relation rel predicate relationship relationtype edgetype",
    "time": "time timestamp date datetime year",
}
_ROLE = {name: role for role, names in USUAL_NAMES.items() for name in names.split()}
_NUMBER = r"^\s*[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*$"
_DATE = r"^\s*\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}"


@dataclass(frozen=True)
class Columns:
    """The columns that the user named: by their header, or by their number, counted from 1."""

    source: str | int | None = None
    target: str | int | None = None
    relation: str | int | None = None
    time: str | int | None = None

    @property
    def given(self) -> dict[str, str]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {role: str(value).strip() for role, value in values.items() if value is not None}

    def is_header(self, cells: list[str]) -> bool:
        """Whether a row holds a column that was named, or usual names for two roles."""
        named = {name.casefold() for name in self.given.values() if not name.isdigit()}
        if len(cells) > 1 and named & {cell.casefold() for cell in cells}:
            return True
        roles, exact = set(map(usual_role, cells)), _exact([cell for cell in cells if cell])
        only_usual = None not in exact and len(exact) > 1
        return only_usual or {"source", "target"} <= roles or {"source", "relation"} <= exact

    def locate(self, header: Sequence[str] | None, width: int, origin: str) -> dict[str, int]:
        """The position of each role that the user or the header names."""
        out = {
            role: _position(role, name, header, width, origin) for role, name in self.given.items()
        }
        for role in USUAL_NAMES:
            found = [i for i, name in enumerate(header or ()) if usual_role(name) == role]
            found = [i for i in found if i not in out.values()]
            if role in out or not found:
                continue
            if len(found) > 1 and header:
                names = " and ".join(repr(header[i]) for i in found)
                raise ValueError(
                    f"{origin}: {names} could both be the {role}: give '{role}_column'"
                )
            out[role] = found[0]
        if len(set(out.values())) < len(out):
            raise ValueError(f"{origin}: one column is given two roles, in {self.given}")
        free = [i for i in range(width) if i not in out.values()]
        missing = [role for role in ("source", "target") if role not in out]
        if len(missing) == len(free):
            return out | dict(zip(missing, free, strict=True))
        if missing and not (width == 3 and not out):
            listing = f"the columns {list(header)}" if header else f"{width} columns and no header"
            raise ValueError(
                f"{origin} has {listing}: say which hold the links, with 'source_column' and "
                f"'target_column' (a name, or a number from 1), and 'relation_column' for triples"
            )
        return out


def check_triples(
    head: pa.ChunkedArray, middle: pa.ChunkedArray, last: pa.ChunkedArray, origin: str
) -> None:
    """Refuses three unnamed columns that may be something other than (head, relation, tail)."""
    head, middle, last = (pc.unique(_spread(column)) for column in (head, middle, last))
    numeric = [is_numeric(column) for column in (head, middle, last)]
    middle_is_node = pc.sum(pc.is_in(middle, head), min_count=0).as_py() > len(middle) / 4
    shared = pc.any(pc.is_in(last, head)).as_py()
    last_is_value = _mostly(last, _DATE) or (numeric[2] and not numeric[0])
    few_relations = len(middle) <= max(len(last), 8) if not numeric[2] else len(middle) < len(last)
    if numeric[1] or middle_is_node or not few_relations or (last_is_value and not shared):
        raise ValueError(
            f"{origin} has three columns and no header, and they do not look like (head, relation, "
            f"tail). For pairs give source_column=1 and target_column=2; for triples give "
            f"'source_column', 'relation_column' and 'target_column'"
        )


def with_decimal_points(cells: pa.ChunkedArray, separator: str | None) -> pa.ChunkedArray:
    """Spreadsheets separate with semicolons where numbers are written like ``1,5``."""
    if separator != ";" or pc.any(pc.match_substring(cells, ".")).as_py():
        return cells
    return pc.replace_substring_regex(cells, r"^([-+]?\d+),(\d+([eE][-+]?\d+)?)$", r"\1.\2")


def is_numeric(values: pa.Array) -> bool:
    return _mostly(values, _NUMBER)


def _mostly(values: pa.Array, pattern: str) -> bool:
    hits = pc.sum(pc.match_substring_regex(values, pattern), min_count=0).as_py()
    return hits > 0.6 * len(values)


def _spread(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A few thousand cells from all over a column, since files are often sorted."""
    step = max(len(column) // 64, 256)
    pieces = [
        chunk for start in range(0, len(column), step) for chunk in column.slice(start, 256).chunks
    ]
    cells = pc.utf8_trim_whitespace(pa.chunked_array(pieces, column.type))
    return cells.filter(pc.not_equal(cells, ""))


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.casefold())


def usual_role(name: str) -> str | None:
    plain = _plain(name)
    return _ROLE.get(plain) or _ROLE.get(re.sub(r"(node|entity)?(id|name)?$", "", plain))


def _exact(cells: list[str]) -> set[str | None]:
    return {_ROLE.get(_plain(cell)) for cell in cells}


def _position(role: str, name: str, header: Sequence[str] | None, width: int, origin: str) -> int:
    cells = list(header or ())
    found = [i for i, cell in enumerate(cells) if cell == name] or [
        i for i, cell in enumerate(cells) if cell.casefold() == name.casefold()
    ]
    if len(found) == 1:
        return found[0]
    if not found and name.isdigit() and 1 <= int(name) <= width:
        return int(name) - 1
    choices = f"one of {cells}, or " if cells else ""
    problem = "names two columns" if found else "is no column"
    raise ValueError(
        f"'{role}_column' is {name!r}, which {problem} of {origin}: give {choices}a number from 1 "
        f"to {width}"
    )
