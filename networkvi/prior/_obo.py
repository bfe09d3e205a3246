"""OBO ontologies."""

import re
from dataclasses import dataclass, field

from networkvi.prior import _dag
from networkvi.prior._text import PathLike, read_lines, wrong_format

_TAGS = frozenset({"id", "name", "namespace", "is_a", "relationship", "alt_id", "is_obsolete", "replaced_by"})
_TRAILER = re.compile(r"\s+(?:! .*|\{[^{}]*=[^{}]*\}\s*(?:!.*)?)$")


@dataclass
class Ontology:
    """The live terms of an ontology, and what became of the others."""

    release: str = ""
    names: dict[str, str] = field(default_factory=dict)
    namespaces: dict[str, str] = field(default_factory=dict)
    parents: dict[str, list[str]] = field(default_factory=dict)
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
                _dag.check_size(len(stanzas), _dag.MAX_TERMS, "terms", str(path))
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
        ontology.parents.setdefault(id_, []).extend(
            [value.split()[0] for value in tags.get("is_a", ())]
            + [words[1] for words in relations if len(words) > 1 and words[0] in ("part_of", "BFO:0000050")]
        )
    for id_, parents in ontology.parents.items():
        for parent in parents:
            if parent not in ontology.names and parent not in ontology.successors:
                raise ValueError(
                    f"{path}: term {id_} has the parent {parent}, which the file does not define. "
                    "If the file is truncated, download it again."
                )
        ontology.parents[id_] = [live for parent in parents for live in ontology.current(parent)]
    return ontology
