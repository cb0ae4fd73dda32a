"""One table of links, from a text file, a Parquet file or a frame."""

from collections.abc import Callable, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import torch
from torch import Tensor

from torch_spottarget.datasets.columns import (
    Columns,
    check_triples,
    is_numeric,
    with_decimal_points,
)
from torch_spottarget.datasets.delimited import DelimitedFile


class Frame:
    """A Parquet file, or a pandas or Arrow table, behind the interface of ``DelimitedFile``."""

    separator = None

    def __init__(self, source: Any) -> None:
        self.path, self.notes = source if isinstance(source, Path) else "the table", list[str]()
        try:
            if isinstance(source, Path):
                self._table = pyarrow.parquet.read_table(source)
            elif hasattr(source, "iloc"):
                # pandas: its index is no column, and objects may be mixed.
                mixed = {name: "string" for name, kind in source.dtypes.items() if kind == "object"}
                self._table = pa.Table.from_pandas(source.astype(mixed), preserve_index=False)
            else:
                self._table = pa.table(source)
        except pa.ArrowException as error:
            raise ValueError(f"{self.path} cannot be read: {error}") from error
        names = self._table.column_names
        self.width = self.used_width = len(names)
        self.header = None if names == [str(i) for i in range(self.width)] else names

    def read(self, columns: Sequence[int]) -> list[pa.ChunkedArray]:
        return [pc.fill_null(self._table.column(i).cast(pa.string()), "") for i in columns]

    def where(self, is_wrong: Callable[[list[str]], bool]) -> str:
        rows = zip(*(column.to_pylist() for column in self.read(range(self.width))), strict=True)
        wrong = (
            n for n, row in enumerate(rows, 1) if any(row) and is_wrong([c.strip() for c in row])
        )
        return f"{self.path}, row {next(wrong, '?')}"


def open_table(
    source: Any,
    is_header: Callable[[list[str]], bool],
    separator: str | None,
    one_column: bool = False,
) -> Any:
    if isinstance(source, Path) and source.suffix.lower() in (".xlsx", ".xls", ".ods", ".zip"):
        raise ValueError(f"{source} is not a text table: save it as CSV in UTF-8, or as Parquet")
    if isinstance(source, Path) and source.suffix.lower() not in (".parquet", ".pq"):
        return DelimitedFile(source, is_header, separator, one_column)
    return Frame(source)


class LinkTable:
    """The cells of each role (``source``, ``target``, ``relation``, ``time``), as text.

    Args:
        like: Another file of the same folder, whose reading of unnamed columns this one follows.
    """

    def __init__(
        self, source: Any, columns: Columns, separator: str | None, like: "LinkTable | None" = None
    ) -> None:
        self.file = file = open_table(source, columns.is_header, separator)
        self.notes, origin = file.notes, str(file.path)
        if not file.width:
            self.position: dict[str, int] = like.position if like else {"source": 0, "target": 1}
            self.cells = dict.fromkeys(self.position, pa.chunked_array([], pa.string()))
            return
        self.position = columns.locate(file.header, file.used_width, origin)
        guessed = not self.position
        self.position = self.position or {"source": 0, "relation": 1, "target": 2}
        if {"relation", "time"} <= set(self.position):
            if columns.time is not None:
                raise ValueError("'time_column' is for pairs: the reasoner does not use times")
            del self.position["time"]
        self.cells = dict(zip(self.position, file.read(list(self.position.values())), strict=True))
        self._drop_blank_rows()
        if guessed and like is None:
            check_triples(
                self.cells["source"], self.cells["relation"], self.cells["target"], origin
            )
        if like is not None and set(like.position) != set(self.position):
            raise ValueError(f"{origin} does not have the columns of {like.file.path}")
        if file.header:
            unused = [n for i, n in enumerate(file.header) if n and i not in self.position.values()]
            self.notes += [f"{Path(origin).name}: did not use the columns {unused}"] * bool(unused)
        else:
            self._check_first_row()

    def __len__(self) -> int:
        return len(self.cells["source"])

    def times(self, time_format: str | None) -> Tensor:
        """Numbers as they are, and dates as microseconds since 1970."""
        text = pc.utf8_trim_whitespace(self.cells["time"])
        try:
            numbers = with_decimal_points(text, self.file.separator)
            return torch.tensor(_parse_times(numbers, time_format).to_numpy())
        except pa.ArrowInvalid:
            while len(text) > 1:  # Bisect for the first value that does not go with the first.
                half = len(text) // 2
                first = with_decimal_points(text[:half], self.file.separator)
                text = text[half:] if _parses(first, time_format) else text[:half]
            value, column = text[0].as_py(), self.position["time"]
            raise ValueError(
                f"{self.file.where(lambda cells: cells[column : column + 1] == [value])}: the time "
                f"{value!r} is not a number or a date like 2024-01-31, or not in the form of the "
                f"others. Give a 'time_format', such as '%d/%m/%Y'"
            ) from None

    def _drop_blank_rows(self) -> None:
        blank = [pc.or_(pc.equal(c, ""), pc.utf8_is_space(c)) for c in self.cells.values()]
        skip, incomplete = reduce(pc.and_, blank), reduce(pc.or_, blank)
        if pc.any(pc.xor(skip, incomplete)).as_py():
            used = list(self.position.values())
            place = self.file.where(
                lambda cells: len(cells) > max(used) and len({bool(cells[i]) for i in used}) > 1
            )
            raise ValueError(
                f"{place}: a cell of {list(self.position)} is empty. Fill or delete it"
            )
        if self.file.header:  # Files that were joined end to end repeat it.
            again = [pc.equal(self.cells[r], self.file.header[i]) for r, i in self.position.items()]
            skip = pc.or_(skip, reduce(pc.and_, again))
        if count := pc.sum(skip, min_count=0).as_py():
            self.notes.append(f"{Path(self.file.path).name}: skipped {count} row(s) without a link")
            self.cells = {role: cells.filter(pc.invert(skip)) for role, cells in self.cells.items()}

    def _check_first_row(self) -> None:
        ends = [self.cells[role] for role in ("source", "target")]
        if len(self) > 3 and all(not is_numeric(end[:1]) and is_numeric(end[1:4]) for end in ends):
            first = [end[0].as_py() for end in ends]
            if all(pc.all(pc.utf8_is_digit(end[1:1000])).as_py() for end in ends):
                raise ValueError(
                    f"{self.file.path}: the first row, {first}, may be a header. If so, name its "
                    f"columns in 'source_column' and 'target_column'; if not, add one"
                )


def _parse_times(text: pa.ChunkedArray, time_format: str | None) -> pa.ChunkedArray:
    if time_format is not None:
        return pc.strptime(text, time_format, "us").cast(pa.int64())
    for kind in (pa.int64(), pa.float64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        try:
            if pa.types.is_timestamp(kind):
                dashed = pc.replace_substring_regex(text, r"^(\d{4})/(\d\d)/", r"\1-\2-")
                dashed = pc.replace_substring_regex(
                    dashed, r"^(\d\d)\.(\d\d)\.(\d{4})", r"\3-\2-\1"
                )
                return pc.divide(dashed.cast(kind).cast(pa.int64()), 1000)
            values = text.cast(kind)
            if pc.all(pc.is_finite(values), min_count=0).as_py():
                return values
        except pa.ArrowInvalid:
            continue
    raise pa.ArrowInvalid("not times")


def _parses(text: pa.ChunkedArray, time_format: str | None) -> bool:
    try:
        _parse_times(text, time_format)
    except pa.ArrowInvalid:
        return False
    return True
