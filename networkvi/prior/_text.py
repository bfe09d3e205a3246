"""Text files and tables, as people and spreadsheets save them."""

import csv
import gzip
import io
import json
import os
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from networkvi.prior import _dag

PathLike = str | os.PathLike[str]
Row = tuple[int, list[str]]

MISSING = frozenset({"", "-", "NA", "N/A", "#N/A", "NaN", "nan", "None", "NULL", "null", "<NA>"})
_DELIMITERS = "\t,;| "
_HEAD = 100  # lines searched for a header


def read_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """Numbered non-blank lines of a plain or gzipped text file."""
    empty = True
    with ExitStack() as stack:
        raw: io.BufferedReader | gzip.GzipFile = stack.enter_context(Path(path).expanduser().open("rb"))
        try:
            if raw.peek(2).startswith(b"\x1f\x8b"):
                raw = stack.enter_context(gzip.GzipFile(fileobj=raw))
            start = raw.peek(4)[:4]
            if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
                raise ValueError(f"{path} is a zip archive or a workbook: unpack it, or save it as CSV.")
            text = stack.enter_context(io.TextIOWrapper(raw, json.detect_encoding(start), errors="replace"))
            for number, line in enumerate(text, 1):
                line = line.replace("\0", "")
                if not line.isascii():
                    line = unicodedata.normalize("NFC", line).replace("\N{NO-BREAK SPACE}", " ")
                if not line or line.isspace():
                    continue
                if empty and line.lstrip().lower().startswith(("<!doctype", "<html", "<?xml", "<head")):
                    raise ValueError(
                        f"{path}, line {number}: this is an HTML or XML page, not the data. "
                        "Download the raw file again."
                    )
                empty = False
                yield number, line.rstrip("\n")
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is truncated or damaged ({error}): download it again.") from None
    if empty:
        raise ValueError(f"{path} is empty: download or export it again.")


def _split(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.replace("\t", " ").strip()
    if '"' in line:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split(None if delimiter == " " else delimiter)
    return [cell.strip() for cell in cells]


def _rows(lines: Iterable[tuple[int, str]], delimiter: str, path: PathLike) -> Iterator[Row]:
    for number, line in lines:
        try:
            cells = _split(line, delimiter)
        except csv.Error as error:
            raise ValueError(f"{path}, line {number}: {error}. Check its quotes.") from None
        if any(cells):
            yield number, cells


def read_rows(
    path: PathLike, is_first: Callable[[list[str]], bool], expected: str, *, delimiters: str = _DELIMITERS
) -> Iterator[Row]:
    """Rows from the first line that `is_first` accepts, split by the delimiter that it is accepted with."""
    lines = read_lines(path)
    head = list(islice(lines, _HEAD))
    for position, line in enumerate(head):
        for delimiter in delimiters:
            if any(is_first(cells) for _, cells in _rows([line], delimiter, path)):
                rows = _rows(chain(head[position:], lines), delimiter, path)
                yield next(rows)
                yield from (row for row in rows if not row[1][0].startswith("#") or row[1][0] in MISSING)
                return
    raise ValueError(f"{path}: expected {expected}, but line {head[0][0]} is {head[0][1][:80]!r}.")


def header_key(name: object) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[^a-z0-9]", "", str(name).lower())


def label(table: PathLike | pd.DataFrame) -> str:
    """What to call a table in a message."""
    return "the table" if isinstance(table, pd.DataFrame) else str(table)


def read_table(
    table: PathLike | pd.DataFrame,
    is_header: Callable[[set[str]], bool],
    expected: str,
    *,
    keep: Callable[[list[str]], Callable[[list[str]], bool]] | None = None,
) -> pd.DataFrame:
    """A table of strings, with `header_key` columns, indexed by line; missing cells are empty.

    `keep` makes a row filter from the header, so that a large file is never held whole.
    """
    if isinstance(table, pd.DataFrame):
        header = [header_key(name) for name in table.columns]
        if not is_header(set(header)):
            raise ValueError(f"Expected {expected}, but the table has columns {list(table.columns)}.")
        frame = pd.DataFrame({i: as_text(table.iloc[:, i]) for i in range(len(header))}, dtype=object)
        frame.index += 1
    else:
        rows = read_rows(table, lambda cells: is_header({header_key(c) for c in cells}), expected)
        _, first = next(rows)
        header = [header_key(name) for name in first]
        wanted = keep(header) if keep else None
        body, where = {}, str(table)
        for number, cells in rows:
            if any(cells[len(header) :]):
                raise ValueError(
                    f"{table}, line {number}: {len(cells)} values under {len(header)} column names. "
                    "Name every column, and quote values that hold the delimiter."
                )
            if cells != first and (wanted is None or wanted(cells)):
                body[number] = cells[: len(header)] + [""] * (len(header) - len(cells))
                _dag.check_size(len(body), _dag.MAX_LINKS, "rows", where)
        frame = pd.DataFrame(list(body.values()), index=list(body), columns=range(len(header)), dtype=object)
    frame.columns = pd.Index(header)
    frame = frame.loc[:, ~frame.columns.duplicated()]
    frame = frame.mask(frame.isin(MISSING - {"-"}), "")
    return frame[(frame != "").any(axis=1)]


def as_text(values: Iterable[object]) -> list[str]:
    """Values as strings; pandas turns integer IDs into floats once one is missing."""
    texts = (str(int(v)) if isinstance(v, float) and v.is_integer() else str(v).strip() for v in values)
    return ["" if text in MISSING and text != "-" else text for text in texts]


def first_of(names: Sequence[str], columns: Iterable[str]) -> str | None:
    """The first of `names` that is among `columns`."""
    present = set(columns)
    return next((name for name in names if name in present), None)


def require_values(frame: pd.DataFrame, columns: Iterable[str], where: str) -> None:
    """Refuse a table with no rows, or with a gap in one of `columns`."""
    if frame.empty:
        raise ValueError(f"{where} has a header but no rows: export it again.")
    for column in columns:
        if (gaps := frame[column] == "").any():
            raise ValueError(f"{where}, line {gaps.idxmax()}: no {column}. Fill it in, or remove the row.")
        if "\N{REPLACEMENT CHARACTER}" in "".join(frame[column]):
            line = frame[column].str.contains("\N{REPLACEMENT CHARACTER}").idxmax()
            raise ValueError(f"{where}, line {line}: {column} is not UTF-8 text. Save the file as UTF-8.")


def numbers(column: pd.Series, where: str) -> np.ndarray:
    """Finite floats, with a decimal point or comma."""
    text = column.str.replace("\N{MINUS SIGN}", "-")
    if (commas := text.str.contains(",").to_numpy(bool)).any():
        # 1,000 is one or a thousand, unless another value shows which.
        if text[commas].str.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}").all():
            _refuse(column, commas, where, "written with a decimal point and no thousands separator")
        text = text.str.replace(",", ".")
    values = pd.to_numeric(text, errors="coerce").to_numpy(float)
    _refuse(column, ~np.isfinite(values), where, "a plain number")
    return values


def positions(column: pd.Series, where: str) -> np.ndarray:
    """Base-pair positions, with or without thousands separators."""
    grouped = column.str.fullmatch(r"\d{1,3}([,.'\s]\d{3})+").astype(bool)
    text = column.mask(grouped, column[grouped].str.replace(r"\D", "", regex=True))
    values = pd.to_numeric(text, errors="coerce").to_numpy(float)
    _refuse(column, ~((values >= 0) & (values < 2**36) & (values == np.floor(values))), where, "a position")
    return values.astype(np.int64)


def _refuse(column: pd.Series, bad: np.ndarray, where: str, expected: str) -> None:
    if bad.any():
        line, value = column.index[bad.argmax()], column.iloc[bad.argmax()]
        raise ValueError(f"{where}, line {line}: {column.name} is {value!r}; it must be {expected}.")


def file_stem(path: PathLike | pd.DataFrame, default: str) -> str:
    """A file's name without its folder and format."""
    if isinstance(path, pd.DataFrame):
        return default
    return Path(Path(path).name.removesuffix(".gz")).stem


def counted(counts: Mapping[str, int]) -> str:
    """Counts in words, such as `3 obsolete, 1 unknown`."""
    return ", ".join(f"{n:,} {what}" for what, n in counts.items() if n)
