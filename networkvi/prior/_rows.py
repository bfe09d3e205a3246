"""Lines to rows of cells."""

import csv
import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice

Line = tuple[int, str]
_MAX_BREAKS = 50  # in one row


def split_rows(lines: Iterable[Line], delimiter: str, where: object) -> Iterator[tuple[int, list[str]]]:
    """Each row, by its first line. A quoted cell may span lines, but a stray quote swallows none."""
    source, ahead = iter(lines), deque[Line]()
    while line := (ahead.popleft() if ahead else next(source, None)):
        number, text = line
        if '"' not in text and delimiter != " ":
            yield number, [*map(str.strip, text.split(delimiter))]
            continue
        ahead.extend(islice(source, _MAX_BREAKS - len(ahead)))
        texts = chain([text + "\n"], (later + "\n" for _, later in ahead))
        strict = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            cells = next(strict)
        except csv.Error:
            cells = _alone(line, delimiter, where)
        else:
            for _ in range(strict.line_num - 1):
                ahead.popleft()
        yield number, [cell.replace("\n", " ").strip() for cell in cells]


def _alone(line: Line, delimiter: str, where: object) -> list[str]:
    try:
        return next(csv.reader([line[1]], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(f"{where}, line {line[0]}: {error}. Check its quotes.") from None


def header_over_row_names(head: list[Line], delimiter: str, where: object) -> float:
    """The line of a header that R's `write.table` left without a cell for the row names; else infinity."""
    (number, header), *rows = split_rows(head, delimiter, where)
    rows = rows[:-1] or rows  # The head may end within a row.
    names = [row[0] for _, row in rows]
    is_wider = all(len(row) == len(header) + 1 for _, row in rows) and any(row[-1] for _, row in rows)
    # Without one of R's marks, the column that has no name could as well be the last.
    is_rs = head[0][1].startswith('"') or names == [str(n) for n in range(1, len(rows) + 1)]
    return number if len(header) > 1 and is_wider and is_rs and len(set(names)) == len(names) else math.inf
