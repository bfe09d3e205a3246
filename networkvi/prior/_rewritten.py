"""Gene names that R, Seurat, a spreadsheet or a pipeline has rewritten."""

import re
import warnings
from collections.abc import Iterable

from networkvi._messages import listed

_MONTHS = {"feb": 2, "mar": 3, "apr": 4, "sep": 9, "oct": 10, "nov": 11, "dec": 12}
_MONTH = "|".join(_MONTHS)
_DATE = re.compile(
    rf"X?(?P<day>\d\d?)[-./ ](?P<month>{_MONTH})(?:[-./ ]\d+)?|(?P<month2>{_MONTH})[-./ ](?P<day2>\d\d)"
    r"|\d{4}-(?P<number>\d\d)-(?P<day3>\d\d)(?: 00:00:00)?",
    re.IGNORECASE,
)
# How the symbols start that a spreadsheet takes for each month, under their old and new names.
_STEMS = {3: ("MARCHF", "MTARC", "MARCH", "MARC"), 9: ("SEPTIN", "SEPT"), 12: ("DELEC", "DEC")}
_ID = r"ENS[A-Z]*G\d{6,}"
_VERSION = r"(?:[.-]\d+)?"
_WITH_ID = re.compile(
    rf"(?P<id>{_ID}){_VERSION}(?:[-_|:.~ ]+\(?(?P<name>.+?)\)?)?"
    rf"|(?P<name2>.+?)[-_|:.~ (]+(?P<id2>{_ID}){_VERSION}\)?"
)
_WITH_NUMBER = re.compile(r"(\S+)(?:\|(\d+)| \((\d+)\))")
_QUOTED = re.compile(r"b?(['\"])(.+)\1")
_LIST = re.compile(r"\s*(?:[,;|]|///)\s*(?=[A-Za-z]\w)")
_SLASHED = re.compile(r"[A-Za-z][\w.-]+(?:/[A-Za-z][\w.-]+){2,}")


def symbols_of_date(name: str) -> list[str]:
    """The symbols that a spreadsheet would have turned into this date; none if it is no date."""
    if not (found := _DATE.fullmatch(name)):
        return []
    word = (found["month"] or found["month2"] or "").lower()
    month, day = (
        _MONTHS.get(word) or int(found["number"]),
        int(found["day"] or found["day2"] or found["day3"]),
    )
    stems = _STEMS.get(month) or [word.upper() for word, number in _MONTHS.items() if number == month]
    return [f"{stem}{day}" for stem in stems]


def warn_of_dates(names: Iterable[str], what: str, result: str) -> None:
    if dates := [name for name in dict.fromkeys(names) if symbols_of_date(name)]:
        warnings.warn(
            f"A spreadsheet has turned {len(dates):,} of {what} into dates: {listed(dates)}. {result} "
            "Restore the symbols to be sure.",
            stacklevel=4,
        )


def id_and_symbol(name: str) -> list[str]:
    """The two parts of a name such as `CD4_ENSG00000010610` or `CD4|920`, the ID first; else none."""
    if found := _WITH_ID.fullmatch(name):
        parts = found["id"] or found["id2"], found["name"] or found["name2"]
    elif found := _WITH_NUMBER.fullmatch(name):
        parts = found[2] or found[3], found[1]
    else:
        return []
    return [part for part in parts if part and (part == parts[0] or not part.isdecimal())]


def unquoted(name: str) -> str:
    """A name without the quotes that a table or Python's `str` of bytes, as in `b'CD4'`, left on it."""
    return found[2] if name[-1:] in "'\"" and (found := _QUOTED.fullmatch(name)) else name


def unpunctuated(name: str) -> str:
    """What is left of a name after R has made dots of its punctuation, or Seurat dashes."""
    return re.sub(r"[\W_]", "-", name)


def lists_in(cells: Iterable[str], where: str) -> dict[str, list[str]]:
    """The genes of each cell that holds several. `PIP1;2` is one gene, and so is a phrase with a comma."""
    found = {}
    for cell in cells:
        genes = cell.split("/") if _SLASHED.fullmatch(cell) else _LIST.split(cell)
        is_one = len(genes) == 1 or (len(genes) == 2 and "|" in cell and id_and_symbol(cell))
        if not is_one and all(gene and " " not in gene for gene in genes):
            found[cell] = genes
    if found:
        warnings.warn(
            f"{where}: {len(found):,} cells, such as {next(iter(found))[:60]!r}, are read as lists of genes.",
            stacklevel=4,
        )
    return found
