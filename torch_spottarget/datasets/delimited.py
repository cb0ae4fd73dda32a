"""Delimited text: we decide where the table starts and what separates it, and Arrow parses it."""

import csv
import gzip
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

SEPARATORS = ("\t", ",", ";", "|", " ")
_SAMPLE_LINES = 500
_MAX_TITLE_LINES = 10
# A mark that a space follows. "#python" is a name, unless its line does not fit the table.
_COMMENT = r"^\s*[#%]([\s#%]|$)"


class DelimitedFile:
    """A text table, all of whose cells are read as text.

    Args:
        is_header: Whether a row's cells are column names. Lines above a header are a title.
        separator: Found from the first lines if not given.
        one_column: Whether the file may be a list of names, which are then not split at spaces.

    Attributes:
        header: The column names, if there are any.
        width: The number of columns.
        used_width: Likewise, less the empty ones that a spreadsheet leaves at the right.
    """

    def __init__(
        self,
        path: Path,
        is_header: Callable[[list[str]], bool],
        separator: str | None = None,
        one_column: bool = False,
    ) -> None:
        self.path, self.notes = path, list[str]()
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
        if separator is not None and len(separator.encode()) != 1:
            raise ValueError(
                f"'separator' must be one character, 'tab' or 'space', got {separator!r}"
            )
        with self._text() as text:
            sample = list(islice(text, 20 * _SAMPLE_LINES))
        if "\0" in "".join(sample):
            raise ValueError(f"{path} is not UTF-8 text: save it as CSV in UTF-8")
        lines = ((n, line) for n, line in enumerate(sample, 1) if line.strip(' \t,;|"\r\n'))
        self.header: list[str] | None = None
        self._skip = 0

        plain = list(islice((item for item in lines if not _is_comment(item[1])), _SAMPLE_LINES))
        spaced = not one_column and _best_separators([line for _, line in plain]) == [" "]
        candidates = SEPARATORS[: None if spaced else -1] if separator is None else (separator,)
        for number, line in plain[:_MAX_TITLE_LINES]:
            for self.separator in candidates:
                if self.header is None and is_header(_split(line, self.separator)):
                    self.header, self._skip = _split(line, self.separator), number
                    separator = self.separator
        rows = [line for number, line in plain if number > self._skip]
        if one_column and not separator:
            whole = (s for s in candidates if all(len(_split(row, s)) > 1 for row in rows))
            separator = next(whole, "\t")
        self.separator = separator or self._choose_separator(rows)
        table = [_split(line, self.separator) for line in rows]
        widths = Counter(map(len, table))
        self.width = (
            len(self.header) if self.header else max(widths, key=widths.__getitem__, default=0)
        )
        table.append(self.header or [])
        filled = [i + 1 for cells in table for i, cell in enumerate(cells[: self.width]) if cell]
        self.used_width = max([min(2, self.width), *filled])
        if self.header:
            above = [_split(line, self.separator) for number, line in plain if number < self._skip]
            if len(above) > 3 and all(len(cells) == self.width and all(cells) for cells in above):
                raise ValueError(f"{path}, line {self._skip}: column names below the first rows")
            if above:
                self.notes.append(
                    f"{path.name}: skipped {len(above)} title line(s) above the header"
                )
        # In `"Weird Al" Yankovic`, with tabs around it, the quotes are part of the name.
        quoted = [line for line in rows if '"' in line]
        self._quoted = self.separator != "\t" or all(map(_is_well_quoted, quoted))
        self._has_quotes = bool(quoted)

    def read(self, columns: Sequence[int]) -> list[pa.ChunkedArray]:
        """The given columns, less comments. Rows of empty cells are still there."""
        names = [str(i) for i in range(self.width)]
        if self.separator == " " and not self._has_quotes:
            table = self._split_at_spaces(self._parse(["line"], ["line"], "\x1f")["line"], names)
        else:
            table = self._parse(names, [names[i] for i in {0, *columns}], self.separator)
        first = table["0"]
        marked = pc.or_(pc.starts_with(first, "#"), pc.starts_with(first, "%"))
        if pc.any(marked).as_py():
            table = table.filter(pc.invert(pc.match_substring_regex(first, _COMMENT)))
        return [table[names[i]] for i in columns]

    def where(self, is_wrong: Callable[[list[str]], bool]) -> str:
        """The file and the first line whose cells are wrong, for a message."""
        with self._text() as text:
            for number, line in enumerate(text, 1):
                cells = _split(line, self.separator)
                if number > self._skip and any(cells) and not _is_comment(line) and is_wrong(cells):
                    return f"{self.path}, line {number}"
        return str(self.path)

    @contextmanager
    def _text(self) -> Iterator[Any]:
        opener: Any = gzip.open if self.path.suffix == ".gz" else open
        try:
            with opener(self.path, "rt", encoding="utf-8-sig") as text:
                yield text
        except UnicodeDecodeError as error:
            raise ValueError(f"{self.path} is not UTF-8 text: save it as CSV in UTF-8") from error
        except (EOFError, gzip.BadGzipFile) as error:
            raise ValueError(f"{self.path} is not a whole gzip file: {error}") from error

    def _choose_separator(self, rows: list[str]) -> str:
        best = _best_separators(rows)
        if not best:
            raise ValueError(f"{self.path} has one column; if it has more, give the 'separator'")
        if len(best) > 1 and best[0] != "\t":
            raise ValueError(
                f"{self.path}: both {best[0]!r} and {best[1]!r} could separate the columns: give "
                f"the 'separator'"
            )
        return best[0]

    def _parse(self, names: list[str], wanted: list[str], separator: str) -> pa.Table:
        def on_misfit(row: Any) -> str:
            text = row.text.strip().strip(separator + '"').strip()
            return "skip" if not text or text[0] in "#%" else "error"

        try:
            return pyarrow.csv.read_csv(
                self.path,
                pyarrow.csv.ReadOptions(
                    column_names=names, skip_rows=self._skip, block_size=1 << 22
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=separator,
                    quote_char='"' if self._quoted and separator != "\x1f" else False,
                    newlines_in_values=self._has_quotes,
                    invalid_row_handler=on_misfit,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
                ),
            )
        except (pa.ArrowInvalid, OSError) as error:
            if "Empty CSV" in str(error):
                return pa.table(dict.fromkeys(wanted, pa.array([], pa.string())))
            raise self._misfit(error) from error

    def _split_at_spaces(self, lines: pa.ChunkedArray, names: list[str]) -> pa.Table:
        lines = pc.ascii_trim_whitespace(lines)
        cells = pc.ascii_split_whitespace(lines)
        fits = pc.equal(pc.list_value_length(cells), self.width)
        if not pc.all(fits, min_count=0).as_py():
            if not pc.all(
                pc.match_substring_regex(lines.filter(pc.invert(fits)), "^([#%]|$)")
            ).as_py():
                raise self._misfit(None)
            cells = cells.filter(fits)
        return pa.table({name: pc.list_element(cells, i) for i, name in enumerate(names)})

    def _misfit(self, error: Exception | None) -> ValueError:
        place = self.where(
            lambda cells: len(cells) != self.width and cells[0][:1] not in ("#", "%")
        )
        if place == str(self.path):
            return ValueError(f"{place} cannot be read: {error}")
        return ValueError(
            f"{place}: this row does not have the table's {self.width} columns. Mend or delete it, "
            f"put quotes around a name that holds {self.separator!r}, or give the 'separator'"
        )


def _best_separators(rows: list[str]) -> list[str]:
    """Those that cut the most rows into one number of columns; none if there is only one column."""
    rows = [row for row in rows if row.lstrip()[0] not in "#%"] or rows
    fits = {}
    for separator in SEPARATORS:
        widths = Counter(
            len(_split(row, separator)) for row in rows if separator in row or separator == " "
        )
        fits[separator] = max((count for width, count in widths.items() if width > 1), default=0)
    if rows and not any(fits.values()):
        return []
    at_spaces, most = fits.pop(" "), max(fits.values())
    # Names often hold spaces, and seldom tabs.
    return [" "] if 2 * most <= at_spaces else [s for s, count in fits.items() if count == most]


def _is_comment(line: str) -> bool:
    text = line.strip().lstrip('"')
    return text[:1] in ("#", "%") and (text[1:2].isspace() or text[1:2] in ("", "#", "%"))


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        line = line.strip().replace("\t", " ")
    if '"' in line:
        cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
    else:
        cells = [*filter(None, line.split(" "))] if separator == " " else line.split(separator)
    return [cell.strip() for cell in cells or [""]]


def _is_well_quoted(line: str) -> bool:
    cells = line.rstrip("\r\n").split("\t")
    return all(not cell.startswith('"') or cell.rstrip().endswith('"') for cell in cells)
