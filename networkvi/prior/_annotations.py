"""GO annotation files: GAF and NCBI's gene2go."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from sys import intern

import numpy as np
import pandas as pd

from networkvi._messages import listed
from networkvi.prior import _dag
from networkvi.prior._genes import ENSEMBL, NAME_COLUMNS, bare_id
from networkvi.prior._prior import organism_name
from networkvi.prior._text import MISSING, PathLike, read_lines

_NEGATED = re.compile(r"(?<![a-z])not(?![a-z])", re.IGNORECASE)
_NO_SYMBOL = MISSING - {"nan"}  # a gene of the fly


class SeveralOrganismsError(ValueError):
    """The files annotate several organisms, and none was chosen."""


@dataclass
class Annotations:
    """Genes, and rows of `gene` (a row of `genes`), `term` and `evidence`."""

    genes: pd.DataFrame
    rows: pd.DataFrame
    organism: str
    dropped: Counter[str]


def read_annotations(paths: Sequence[PathLike], organism: str) -> Annotations:
    """Read the rows of one organism that are not negated."""
    genes: dict[str, tuple[int, dict[str, None], str, str]] = {}
    rows: list[tuple[int, str, str]] = []
    dropped: Counter[str] = Counter()
    taxa: dict[str, str] = {}
    found = organism
    for path in paths:
        for number, id_, symbol, synonyms, qualifier, term, evidence, taxon in _records(path):
            if taxon not in taxa:
                taxa[taxon] = organism_name(taxon.split("|")[0].rpartition(":")[2])
            found = found or taxa[taxon]
            if taxa[taxon] not in ("", found):
                if not organism:
                    raise SeveralOrganismsError(
                        f"{path}, line {number}: annotations of several organisms ({found}, {taxa[taxon]}). "
                        "Choose one with organism='human', 'mouse' or an NCBI taxon ID."
                    )
                dropped["of other organisms"] += 1
            elif _NEGATED.search(qualifier):
                dropped["NOT"] += 1
            else:
                id_ = bare_id(id_)
                # UniProt has several entries for one gene, and one entry for several identical genes.
                key = id_ if symbol in _NO_SYMBOL or ENSEMBL.fullmatch(id_) else symbol
                if (gene := genes.get(key)) is None:
                    gene = genes[key] = len(genes), {}, id_ if symbol in _NO_SYMBOL else symbol, synonyms
                gene[1][id_] = None
                rows.append((gene[0], intern(term), intern(evidence)))
                _dag.check_size(len(rows), _dag.MAX_LINKS, "annotations", str(path))
    if not rows:
        raise ValueError(
            f"{', '.join(map(str, paths))}: no annotations"
            + (
                f" for organism={organism!r}; found {listed(sorted(set(taxa.values())))}."
                if organism
                else "."
            )
        )
    frame = pd.DataFrame(rows, columns=["gene", "term", "evidence"])
    # One file may key a gene by its Ensembl ID, and another by its symbol.
    same = np.arange(len(genes))
    for key, (row, ids, name, _) in sorted(genes.items(), reverse=True):
        if name != key and name in genes:
            same[genes[name][0]] = row
            ids.update(genes[name][1])
    frame["gene"] = same[frame["gene"]]
    table, symbols = [], {name for _, _, name, _ in genes.values()}
    for key, (_, ids, name, synonyms) in genes.items():
        first = key if key in ids else min(ids)
        # A gene that the options leave out must not be taken for one that has its symbol as a synonym.
        aliases = "|".join(alias for alias in synonyms.split("|") if alias not in symbols)
        table.append((first, name, "|".join(sorted(ids.keys() - {first})), "", aliases))
    return Annotations(pd.DataFrame(table, columns=NAME_COLUMNS, dtype=object), frame, found, dropped)


def _records(path: PathLike) -> Iterator[tuple[int, str, str, str, str, str, str, str]]:
    """Line, gene ID, symbol, synonyms, qualifier, term, evidence and taxon."""
    width, is_gaf = 0, True
    for number, line in read_lines(path):
        cells = line.split("\t")
        if '"' in line or " \t" in line or "\t " in line:
            cells = [cell.strip().strip('"') for cell in cells]
        is_header = cells[0].lower() in ("tax_id", "db") and ":" not in "".join(cells[2:5])
        if is_header or cells[0].lstrip().startswith(("!", "#")):
            continue
        if not width:
            is_gaf = not (cells[0].isdigit() and len(cells) > 2 and ":" in cells[2])
            # GAF's last two columns are optional, and files that people write leave off more.
            width = max(7, min(len(cells), 15)) if is_gaf else max(5, min(len(cells), 8))
        if len(cells) < width or not cells[1] or ":" not in cells[4 if is_gaf else 2]:
            raise ValueError(
                f"{path}, line {number}: not a row of GAF 2 or gene2go ({width} or more tab-separated "
                f"columns, with a gene and a term ID): {line[:60]!r}. If it is truncated, download it again."
            )
        if is_gaf:
            synonyms, taxon = (cells[10], cells[12]) if len(cells) > 12 else ("", "")
            yield number, cells[1], cells[2], synonyms, cells[3], cells[4], cells[6].upper(), taxon
        else:
            yield number, cells[1], "", "", cells[4], cells[2], cells[3].upper(), cells[0]
