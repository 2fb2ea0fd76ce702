"""Tables of files or numbers, as spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from charset_normalizer import from_bytes

from napari_mmreg.errors import InputError
from napari_mmreg.files import StrPath, atomic
from napari_mmreg.io.source import reading

MAX_TEXT_BYTES = 50_000_000
MAX_LINES, MAX_CELLS = 500_000, 5_000_000

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # what spreadsheets write; almost any bytes pass for the last
SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_NUMBER = re.compile(r"-[0-9]+([.,][0-9]+)?")


@dataclass(frozen=True)
class Row:
    table: Path
    line: int
    cells: Mapping[str, str]
    """By column name: lower case, with underscores for spaces."""
    required: tuple[str, ...] = ()
    written: tuple[tuple[str, str], ...] = ()
    """Each heading as the file has it, with its cell."""

    @property
    def where(self) -> str:
        """The row's place, for messages."""
        return f"{self.table}, line {self.line}"

    def text(self, column: str) -> str:
        """The cell, trimmed. Only an optional column's may be empty."""
        text = self.cells.get(column, "")
        if not text and column in self.required:
            raise InputError(f"{self.where} has nothing under '{column}'; fill the cell, or remove the row")
        return text

    def path(self, column: str) -> Path | None:
        """The file or folder that the cell names, relative to the table; None for an empty optional cell."""
        return self.file(column) if self.text(column) else None

    def file(self, column: str) -> Path:
        """`path`, for a required column."""
        path = Path(self.text(column).replace("\\", "/"))
        return self.table.parent / (path.expanduser() if path.parts[:1] == ("~",) else path)

    def integer(self, column: str) -> int | None:
        text = self.text(column)
        if text and not re.fullmatch(r"[0-9]{1,9}([.,]0*)?", text):
            raise InputError(f"{self.where} has '{text}' under '{column}'; it must be a whole number")
        return int(re.split("[.,]", text)[0]) if text else None


def read_text(path: StrPath) -> str:
    """A text file, with any kind of line ending as a line feed."""
    with reading(path):
        if (size := Path(path).stat().st_size) > MAX_TEXT_BYTES:
            raise InputError(
                f"{path} has {size:,} bytes, and the limit for a text file is {MAX_TEXT_BYTES:,}; split it"
            )
        readings = from_bytes(Path(path).read_bytes(), cp_isolation=_ENCODINGS, threshold=10)
    if not readings:
        raise InputError(f"{path} is not text; save it as CSV in UTF-8")
    text = str(min(readings, key=lambda match: match.encoding == "cp1252")).removeprefix("\ufeff")
    return io.StringIO(text, newline=None).read()


def split_rows(path: StrPath, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The line number and the trimmed cells of each row that is not blank."""
    if text.count("\n") > MAX_LINES or text.count(separator) > MAX_CELLS:
        raise InputError(f"{path} is past the limit of {MAX_LINES:,} lines or {MAX_CELLS:,} cells; split it")
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != "\t")
    with reading(path):
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells


def column_name(cell: str) -> str:
    """A header as code names it: "Fixed Mask" is fixed_mask, and "X (mm)" is x."""
    return re.sub(r"[\W_]+", "_", cell.casefold()).strip("_").removesuffix("_mm")


def find_rows(
    path: StrPath, text: str, required: Sequence[str], optional: Sequence[str] = (), separators: str = SEPARATORS
) -> list[Row] | None:
    """The rows under the first line that names all the required columns; None if no line does."""
    for separator in separators:
        lines = split_rows(path, text, separator)
        for _, header in islice(lines, _TITLE_ROWS):
            names = [column_name(cell) for cell in header]
            if not set(required) <= set(names):
                continue
            if twice := [name for name in (*required, *optional) if names.count(name) > 1]:
                raise InputError(f"{path} has two columns named '{twice[0]}'; remove one")
            rows = []
            for line, cells in lines:
                if any(cells[len(names) :]):
                    raise InputError(
                        f"{path}, line {line} has more cells than the header; "
                        f"put quotes around cells that hold '{separator}'"
                    )
                if "\n" in cells[-1] and text.count('"') % 2:  # which swallows the rows that follow
                    raise InputError(f"{path} has a quote that is never closed, before line {line}; remove it")
                if cells != header:
                    cells += [""] * len(names)
                    named, written = dict(zip(names, cells, strict=False)), tuple(zip(header, cells, strict=False))
                    rows.append(Row(Path(path), line, named, tuple(required), written))
            return rows
    return None


def read_table(path: StrPath, required: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """Read a CSV table whose header names the `required` columns, in any order and letter case."""
    text = read_text(path)
    rows = find_rows(path, text, required, optional)
    if rows is None:
        present = {column_name(cell) for cell in re.split(rf"[{SEPARATORS}\n]", text[:10_000])}
        missing = [name for name in required if name not in present] or required
        raise InputError(f"{path} has no column '{missing[0]}'; its header must name {', '.join(required)}")
    if not rows:
        raise InputError(f"{path} has a header but no rows; add one row for each case")
    return rows


def write_table(
    rows: Iterable[Mapping[Any, object]], columns: Sequence[Any], path: StrPath, headings: Sequence[str] | None = None
) -> None:
    """Write CSV in which no cell can run as a spreadsheet formula. None is an empty cell.

    `columns` are the rows' keys and, without `headings`, also the header.
    """

    def inert(value: object) -> object:
        risky = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) and not _NUMBER.fullmatch(value)
        return f"'{value}" if risky else value

    with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8", errors="replace") as file:
        # Quoting all text keeps a cell whole in spreadsheets that split at semicolons too.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        csv.writer(file).writerow(map(inert, headings or columns))
        writer.writerows([inert(row.get(column)) for column in columns] for row in rows)
