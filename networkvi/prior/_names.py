"""Gene names: one number for each gene, whichever of its names is used, and however a tool rewrote it."""

import copy
import re
import warnings
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import pandas as pd

from networkvi._messages import listed
from networkvi._tables import GAPS, as_text, header_key
from networkvi.prior._genes import (
    ENSEMBL,
    ID_HEADERS,
    NAME_COLUMNS,
    SYMBOL_HEADERS,
    bare_id,
    human_genes,
    mouse_genes,
    snapshot_table,
)

Match = tuple[tuple[int, ...], str]  # the genes that a name may mean, and the kind of name it is
NO_MATCH: Match = ((), "")

# Where SeuratDisk, sceasy, loom and pandas leave the names of features that they number.
_FORMER_INDEX = ("features", "name", "varnames", "index", "unnamed0")
_KINDS = ("id", "symbol", "previous symbol", "alias")
_PREFIX = re.compile(r"^(?:GRC[hm]\d+|hg\d+|mm\d+)[_.-]+|^(?:rna|RNA|gex|GEX):")
_REPEAT = re.compile(r"[-._]\d{1,2}$")
_CLONE = re.compile(r"[A-Z]{1,2}\d{5,}\.\d+")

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
_LIST = re.compile(r"\s*(?:[,;|]|///)\s*(?=[-+]?[A-Za-z]\w)")
_SLASHED = re.compile(r"[A-Za-z][\w.-]+(?:/[A-Za-z][\w.-]+){2,}")


class Catalog:
    """Genes gathered from several tables, and an index of their names."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.names: list[str] = []
        self._index: dict[str, dict[str, tuple[int, ...]]] = {kind: {} for kind in _KINDS}
        self._folded: dict[str, dict[str, tuple[int, ...]]] = {}
        self._plain: tuple[int, dict[str, tuple[int, ...]]] = 0, {}  # for that many symbols

    def copy(self) -> "Catalog":
        """A catalog that can grow without changing this one."""
        other = copy.copy(self)
        other.ids, other.names = list(self.ids), list(self.names)
        other._index = {kind: dict(index) for kind, index in self._index.items()}
        return other

    def absorb(self, table: pd.DataFrame) -> np.ndarray:
        """Learn a table's names, adding the genes that are new. Returns the gene of each row."""
        rows = list(zip(*(table[column].tolist() for column in NAME_COLUMNS), strict=True))
        genes = [self._identify(*row[:3]) for row in rows] if self.ids else [-1] * len(rows)
        claimed = set(genes)
        for position, (id_, name, *_) in enumerate(rows if self.ids else []):
            if genes[position] < 0:
                meant = self._index["previous symbol"].get(name) or self._index["alias"].get(name, ())
                # A row with an ID of its own is another gene if the table also lists the alias's owner.
                if len(meant) > 1 or id_ != name:
                    meant = tuple(gene for gene in meant if gene not in claimed)
                if len(meant) == 1:
                    genes[position] = meant[0]
        n_known = len(self.ids)
        by_id, by_symbol = self._index["id"], self._index["symbol"]
        # Copies share the index by case until one of them learns a name.
        if any(name not in by_symbol or previous or aliases for _, name, _, previous, aliases in rows):
            self._folded = {}
        for position, (id_, name, ids, previous, aliases) in enumerate(rows):
            if (gene := genes[position]) < 0:
                gene = genes[position] = len(self.ids)
                self.ids.append(id_)
                self.names.append(name)
            if id_ != name:
                self._note(by_id, id_, gene, n_known)
            if name not in by_symbol:
                (by_id if ENSEMBL.fullmatch(name) else by_symbol).setdefault(bare_id(name), (gene,))
            own = (gene,)
            for kind, keys in (("id", ids), ("previous symbol", previous), ("alias", aliases)):
                index = self._index[kind]
                for key in keys.split("|") if keys else ():
                    if index.setdefault(key, own) is not own:
                        self._note(index, key, gene, n_known if kind == "id" else 0)
        return np.array(genes, dtype=np.int64)

    def add(self, name: str) -> int:
        """The gene with exactly this name or ID, added if there is none."""
        genes, _ = self.exact(name)
        if len(genes) != 1:
            genes = self._index["id"][bare_id(name)] = (len(self.ids),)
            self.ids.append(bare_id(name))
            self.names.append(name)
        return genes[0]

    @staticmethod
    def _note(index: dict[str, tuple[int, ...]], key: str, gene: int, n_settled: int) -> None:
        # An ID that an earlier table gave to a gene stays with that gene.
        owners = index.get(key, ())
        if not owners or (gene not in owners and gene >= n_settled and owners[0] >= n_settled):
            index[key] = (*owners, gene)

    def _identify(self, id_: str, name: str, ids: str) -> int:
        by_id = self._index["id"]
        # A UniProt ID names a protein, which related genes share, so the symbol says more.
        of_gene = by_id.get(id_) if _id_kind(id_) != "id" or ":" in id_ else None
        for genes in (of_gene, self._index["symbol"].get(name), *map(by_id.get, [id_, *ids.split("|")])):
            if genes and len(genes) == 1:
                return genes[0]
        return -1

    def exact(self, name: str) -> Match:
        """Look a name up as it is written, but for an Ensembl version."""
        name = bare_id(name)
        for kind, index in self._index.items():
            if genes := index.get(name):
                return genes, _id_kind(name) if kind == "id" else kind
        return NO_MATCH

    def any_case(self, name: str) -> Match:
        """Look a name up in any case; a symbol comes before another gene's alias."""
        if not self._folded:
            for kind in _KINDS[1:]:
                folded = self._folded[kind] = {}
                for key, genes in self._index[kind].items():
                    seen = folded.get(key := key.upper())
                    folded[key] = tuple(dict.fromkeys(seen + genes)) if seen else genes
        for kind, index in self._folded.items():
            if found := index.get(name.upper()):
                return found, f"{kind}, other case"
        return self.exact(name.upper())

    def find(self, name: str) -> Match:
        """Look a name up, without the marks that pipelines add only if it is unknown with them."""
        if not name or (match := self.exact(name))[0]:
            return match if name else NO_MATCH
        name = _PREFIX.sub("", name)
        if parts := id_and_symbol(name):
            return next(
                (match for match in (self.exact(parts[0]), *map(self.find, parts[1:])) if match[0]), NO_MATCH
            )
        if symbols := symbols_of_date(name):
            found = [self.any_case(symbol) for symbol in symbols]
            best = [match for match in found if match[1].startswith("symbol")] or found
            if genes := tuple(dict.fromkeys(gene for meant, _ in best for gene in meant)):
                return genes, "date"
        spellings = [name] if _CLONE.fullmatch(name) else [name, _REPEAT.sub("", name)]
        for position, spelling in enumerate(dict.fromkeys(spellings)):
            for lookup in (self.exact, self.any_case, self._any_punctuation):
                genes, kind = lookup(spelling)
                # RP11-34P13.7 and 7-1 are not repeats of whatever has RP11-34P13 as alias or 7 as ID.
                if genes and not (position and (kind == "entrez" or ("alias" in kind and "." in name))):
                    return genes, kind
        return NO_MATCH

    def _any_punctuation(self, name: str) -> Match:
        """Look a symbol up as R or Seurat left it: `HLA.DRA`, or `X` before a leading digit."""
        symbols = self._index["symbol"]
        if self._plain[0] != len(symbols):
            index: dict[str, tuple[int, ...]] = {}
            for symbol, genes in symbols.items():
                if not symbol.isalnum() or symbol[0].isdigit():
                    key = unpunctuated("X" * symbol[0].isdigit() + symbol)
                    index[key] = index.get(key, ()) + genes
            self._plain = len(symbols), index
        if name.isdecimal() or name[1:].isdecimal():
            return NO_MATCH
        genes = self._plain[1].get(unpunctuated("X" * name[:1].isdigit() + name), ())
        return (genes, "symbol, other punctuation") if genes else NO_MATCH

    def resolve(self, columns: Sequence[Iterable[str]]) -> tuple[np.ndarray, list[str]]:
        """The gene (or -1) and kind of match of each row, from the first column that settles it.

        A name that several genes share means the one that no other row stands for, if there is one.
        """
        matches = []
        for names in zip(*columns, strict=True):
            best = NO_MATCH
            for genes, kind in map(self.find, names):
                if len(genes) == 1 or (genes and not best[0]):
                    best = genes, kind
                if len(genes) == 1:
                    break
            matches.append(best)
        claimed = {genes[0] for genes, _ in matches if len(genes) == 1}
        for position, (genes, kind) in enumerate(matches):
            if len(genes) > 1:
                free = tuple(gene for gene in genes if gene not in claimed)
                matches[position] = (free, kind) if len(free) == 1 else ((), "ambiguous")
        found = np.array([genes[0] if genes else -1 for genes, _ in matches], dtype=np.int64)
        return found, [kind for _, kind in matches]


def _id_kind(name: str) -> str:
    return "ensembl" if name.startswith("ENS") else "entrez" if name.isdigit() else "id"


@cache
def human_catalog() -> Catalog:
    """The bundled human genes. Copy it before adding to it."""
    catalog = Catalog()
    catalog.absorb(human_genes().to_frame())
    return catalog


@cache
def bundled_catalog(organism: str) -> Catalog:
    """The bundled human or mouse genes, numbered as the rows of their table."""
    if organism == "human":
        return human_catalog()
    catalog = Catalog()
    catalog.absorb(mouse_genes())
    return catalog


@cache
def _mouse_symbols() -> frozenset[str]:
    return frozenset(snapshot_table("mouse")["name"])


def _is_mouse_symbol(name: str) -> bool:
    """Whether a name is a human symbol in the mouse's case, or one of the mouse's own."""
    if name == name.capitalize() and human_catalog().exact(name.upper())[1] == "symbol":
        return True
    return name != name.upper() and name in _mouse_symbols()


def guess_organism(names: Sequence[str]) -> str:
    """`"human"` or `"mouse"` where most names are written as that organism's are, else empty."""
    human = mouse = 0
    for name in names:
        name = _PREFIX.sub("", name)
        name = (id_and_symbol(name) or [name])[0]
        kind = human_catalog().exact(name)[1]
        human += name.startswith("ENSG0") or kind in ("symbol", "entrez")
        mouse += name.startswith(("ENSMUSG", "MGI:")) or (kind != "symbol" and _is_mouse_symbol(name))
    return "human" if human > len(names) / 2 else "mouse" if mouse > max(human, len(names) / 4) else ""


def name_columns(features: pd.DataFrame) -> list[list[str]]:
    """Each list of names that RNA features have, the most telling first."""
    names = _gene_names(features.index)
    keys = {header_key(column): position for position, column in enumerate(features.columns)}
    ids, symbols = (
        [_gene_names(features.iloc[:, keys[key]]) for key in headers if key in keys]
        for headers in (ID_HEADERS, SYMBOL_HEADERS)
    )
    # AnnData numbers features that have no names, and those numbers are not Entrez IDs.
    numbered = all(map(str.isdecimal, names)) and (symbols or max(map(int, names)) <= len(names))
    former = [_gene_names(features.iloc[:, keys[key]]) for key in _FORMER_INDEX if key in keys]
    own = former if numbered else [names]
    return [*ensembl_columns(features), *ids, *own, *symbols]


def _gene_names(values: pd.Index | pd.Series) -> list[str]:
    names = [*map(unquoted, as_text(values, missing=GAPS))]
    # The fly's gene nan is there once. More are what `astype(str)` made of missing names.
    return names if names.count("nan") < 2 else as_text(names)


def ensembl_ids(features: pd.DataFrame) -> list[str]:
    """Each feature's Ensembl gene ID without its version, from its name or a column; empty if it has none."""
    named = [[*id_and_symbol(name), ""][0] for name in as_text(features.index)]
    columns = [[name if name.startswith("ENS") else "" for name in named], *ensembl_columns(features)]
    return [bare_id(name) for name in next(filter(any, columns), columns[0])]


def ensembl_columns(features: pd.DataFrame) -> list[list[str]]:
    """Columns of Ensembl gene IDs, whatever they are called."""
    columns = (as_text(column) for _, column in features.items() if column.dtype.kind not in "biuf")
    ids = ([value if ENSEMBL.fullmatch(value) else "" for value in column] for column in columns)
    return [column for column in ids if any(column)]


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
