"""The Gene Ontology's file formats: OBO, GAF and NCBI's gene2go."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from sys import intern

import numpy as np
import pandas as pd

from networkvi._memory import check_size
from networkvi._messages import listed
from networkvi._tables import MISSING, PathLike, read_lines, wrong_format
from networkvi.prior import _dag
from networkvi.prior._genes import ENSEMBL, NAME_COLUMNS, bare_id
from networkvi.prior._prior import organism_name

_TAGS = frozenset({"id", "name", "namespace", "is_a", "relationship", "alt_id", "is_obsolete", "replaced_by"})
_TRAILER = re.compile(r"\s+(?:! .*|\{[^{}]*=[^{}]*\}\s*(?:!.*)?)$")

_NEGATED = re.compile(r"(?<![a-z])not(?![a-z])", re.IGNORECASE)
_NO_SYMBOL = MISSING - {"nan"}  # a gene of the fly


@dataclass
class Ontology:
    """The live terms of an ontology, and what became of the others."""

    release: str = ""
    names: dict[str, str] = field(default_factory=dict)
    namespaces: dict[str, str] = field(default_factory=dict)
    parents: dict[str, tuple[str, ...]] = field(default_factory=dict)
    successors: dict[str, list[str]] = field(default_factory=dict)  # of alt_ids and obsolete terms

    def current(self, term: str) -> list[str]:
        """The live terms that an ID stands for today."""
        live, seen, queue = [], {term}, [term]
        for id_ in queue:
            if id_ in self.names:
                live.append(id_)
            else:
                fresh = [other for other in self.successors.get(id_, ()) if other not in seen]
                seen.update(fresh)
                queue.extend(fresh)
        return live


def read_obo(path: PathLike) -> Ontology:
    """Read terms with their `is_a` and `part_of` parents."""
    header: dict[str, str] = {}
    stanzas: list[tuple[int, dict[str, list[str]]]] = []
    stanza: dict[str, list[str]] | None = None
    in_header = True
    for number, line in read_lines(path):
        tag, colon, value = line.strip().partition(":")
        if tag in _TAGS and stanza is not None:
            if not (value := value.strip()):
                raise ValueError(f"{path}, line {number}: {tag} has no value. Is the file truncated?")
            stanza.setdefault(tag, []).append(value)
        elif tag.startswith("[") and "]" in tag:
            in_header, stanza = False, {} if tag.startswith("[Term]") else None
            if stanza is not None:
                stanzas.append((number, stanza))
                check_size(len(stanzas), _dag.MAX_TERMS, "terms", str(path))
        elif in_header:
            header[tag] = value.strip()
        elif not colon and not tag.startswith("!"):
            raise ValueError(
                f"{path}, line {number}: {line[:60]!r} is not 'tag: value'. Is the file truncated?"
            )
    if not stanzas:
        raise wrong_format(path, "an OBO ontology with a [Term], such as go-basic.obo")

    ontology = Ontology(release=header.get("data-version", "").removeprefix("releases/"))
    for number, tags in stanzas:
        if "id" not in tags:
            raise ValueError(f"{path}, line {number}: this term has no id. Is the file truncated?")
        id_ = tags["id"][0].split()[0]
        for other in tags.get("alt_id", ()):
            ontology.successors[other.split()[0]] = [id_]
        if tags.get("is_obsolete", [""])[0].lower().startswith("true"):
            ontology.successors.setdefault(id_, [v.split()[0] for v in tags.get("replaced_by", ())])
            continue
        name = _TRAILER.sub("", tags["name"][0]) if "name" in tags else ontology.names.get(id_, id_)
        ontology.names[id_] = re.sub(r"\\(.)", r"\1", name)
        namespace = tags["namespace"][0].split()[0] if "namespace" in tags else None
        ontology.namespaces[id_] = namespace or header.get("default-namespace", "")
        relations = (value.split() for value in tags.get("relationship", ()))
        ontology.parents[id_] = (
            *ontology.parents.get(id_, ()),
            *(value.split()[0] for value in tags.get("is_a", ())),
            *(words[1] for words in relations if len(words) > 1 and words[0] in ("part_of", "BFO:0000050")),
        )
    for id_, parents in ontology.parents.items():
        for parent in parents:
            if parent not in ontology.names and parent not in ontology.successors:
                raise ValueError(
                    f"{path}: term {id_} has the parent {parent}, which the file does not define. "
                    "If the file is truncated, download it again."
                )
        ontology.parents[id_] = tuple(live for parent in parents for live in ontology.current(parent))
    return ontology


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
                check_size(len(rows), _dag.MAX_LINKS, "annotations", str(path))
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
