"""Text files and tables, as people and spreadsheets save them."""

import csv
import gzip
import os
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from networkvi.prior import _dag

PathLike = str | os.PathLike[str]

MISSING = frozenset({"", "-", "NA", "N/A", "#N/A", "NaN", "nan", "None", "NULL", "null", "<NA>"})
_PLAIN = "a plain number with no thousands separator, such as 1200 or 1.2"
_HEAD = 100  # lines searched for a header


def read_lines(path: PathLike) -> Iterator[tuple[int, str]]:
    """Numbered non-blank lines of a UTF-8 file, which is gzipped if its name ends in `.gz`."""
    file, empty = Path(path).expanduser(), True
    opener: Callable[..., TextIO] = gzip.open if file.suffix.lower() == ".gz" else open
    try:
        # A stray byte in a description does no harm; the readers refuse one in a name.
        with opener(file, "rt", encoding="utf-8-sig", errors="replace") as text:
            for number, line in enumerate(text, 1):
                if "\0" in line:
                    raise ValueError(
                        f"{path}, line {number}: {line[:20]!r} is not UTF-8 text. Save a workbook or UTF-16 "
                        "text as UTF-8, unpack an archive, end a gzipped file's name in .gz, or remove NULs."
                    )
                if not line.isspace():
                    empty = False
                    # Names that look the same must be the same.
                    yield number, unicodedata.normalize("NFC", line.rstrip("\n")).replace("\xa0", " ")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        fix = "download it again or, if it is plain text, take .gz off its name"
        raise ValueError(f"{path} is truncated or not gzipped ({error}): {fix}.") from None
    if empty:
        raise ValueError(f"{path} is empty: download or export it again.")


def read_rows(
    path: PathLike, is_first: Callable[[list[str]], bool], expected: str, *, delimiters: str = "\t,;| "
) -> Iterator[tuple[int, list[str]]]:
    """Rows from the first line that `is_first` accepts, split by the delimiter that it is accepted with."""

    def cells(number: int, line: str, delimiter: str) -> list[str]:
        # One line at a time, so that a stray quote cannot swallow the rows after it.
        try:
            return [*map(str.strip, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))]
        except csv.Error as error:
            raise ValueError(f"{path}, line {number}: {error}. Check its quotes.") from None

    lines = read_lines(path)
    for (number, line), delimiter in ((line, d) for line in islice(lines, _HEAD) for d in delimiters):
        if is_first(first := cells(number, line, delimiter)):
            yield number, first
            for number, line in lines:
                if any(row := cells(number, line, delimiter)) and (row[0][:1] != "#" or row[0] in MISSING):
                    yield number, row
            return
    raise wrong_format(path, expected)


def wrong_format(path: PathLike, expected: str) -> ValueError:
    """The error for a file of another kind, which its first line gives away."""
    number, line = next(read_lines(path))
    return ValueError(f"{path}: expected {expected}, but line {number} is {line[:80]!r}.")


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


def numbers(column: pd.Series, where: str, *, large: bool = False) -> np.ndarray:
    """Finite floats, with a decimal point or comma. `large` values may well be in the thousands."""
    text = column.str.replace("\N{MINUS SIGN}", "-")
    # 1,000 is one or a thousand, unless another value shows a decimal comma. So is a large 1.000.
    unclear = text.str.fullmatch(r"[-+]?[1-9]\d{0,2}[,.]\d{3}")
    if large or unclear[commas := text.str.contains(",")].all():
        refuse(column, unclear if large else commas, where)
    values = pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(float)
    refuse(column, ~np.isfinite(values), where)
    return values


def positions(column: pd.Series, where: str) -> np.ndarray:
    """Base-pair positions."""
    values = numbers(column, where, large=True)
    refuse(column, (values < 0) | (values >= 2**36) | (values % 1 > 0), where, "a position")
    return values.astype(np.int64)


def refuse(column: pd.Series, bad: np.ndarray | pd.Series, where: str, expected: str = _PLAIN) -> None:
    """Name the first of a column's `bad` values, if it has any."""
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
