"""Everything that the page's script reads, in plain values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import networkvi
from networkvi import explain
from networkvi.model import NETWORKVI, parts_of
from networkvi.report import _words
from networkvi.report._analysis import Analysis
from networkvi.report._batches import about_batches
from networkvi.report._cells import MAX_LEVELS, columns, on_grid, shown_cells
from networkvi.report._features import Features
from networkvi.report._findings import about_programs, about_terms
from networkvi.report._maps import gene_maps, program_maps, term_maps
from networkvi.report._programs import packed_programs
from networkvi.report._terms import TermList
from networkvi.report._tested import MAX_COMPARISONS
from networkvi.report._umap import umap
from networkvi.report._values import N_STEPS

MAX_ROWS = 250_000  # Terms × comparisons, of all collections.
MAX_TERMS = 15_000
_N_LEADING = 10  # Rows of each comparison whose genes get the fullest maps.


def payload(
    model: NETWORKVI,
    analysis: Analysis,
    embedding: np.ndarray | None,
    obs_keys: Sequence[str] | None,
    warned: Sequence[str],
    clustered: bool,
    map_name: str,
) -> dict[str, Any]:
    """See `write_page`."""
    (fitted, cells), design = parts_of(model), analysis.design
    shown = shown_cells(design.groups.codes if design.doses is None else np.zeros(len(cells), dtype=int))
    places = umap(model.get_latent_representation(indices=shown)) if embedding is None else embedding[shown]
    kept = columns(cells, shown, [each.key for each in (design.groups, design.levels) if each], obs_keys)

    first = {key: each for terms in analysis.terms for key, each in terms.tested.items()}
    keys, digits = list(first), _digits(design)
    contrasts = {key: _words.comparison(design, key, each, clustered) for key, each in first.items()}
    features: dict[str, Features] = {}
    for terms in analysis.terms:
        if terms.modality not in features:
            features[terms.modality] = Features(terms, fitted.wirings[terms.modality])
    lists = _term_lists(analysis, features, len(keys))
    sets = [
        each.packed(keys, digits, term_maps(each, shown, share)) | _described(each, design)
        for each, share in zip(lists, _shares([len(each.kept) for each in lists]), strict=True)
    ]
    titles = {key: each["title"] for key, each in contrasts.items()}
    found = [about_terms(each, packed["name"], titles) for each, packed in zip(lists, sets, strict=True)]
    leading, shares = _leading_genes(lists), _shares([len(each.ids) for each in features.values()])
    if (programs := analysis.programs) is not None:
        found.append(about_programs(programs.found.var))
        if programs.found.n_vars:
            packed = packed_programs(programs, features, keys, digits, program_maps(programs.stream, shown))
            sets.append(packed | {"definitions": _words.definitions(design, "program")})
            leading |= {entry["name"] for entries in packed["weights"] for entry in entries[:_N_LEADING]}

    batches, mixing = about_batches(model, _type_column(kept), [column["name"] for column in kept])
    sections = {
        "Data": _words.about_data(fitted, len(cells)),
        "Design": _words.about_design(design, clustered),
        "Batches": [batches],
    }
    return on_grid(places) | {
        "nCells": len(cells),
        "nSteps": N_STEPS,
        "mapName": map_name,
        "columns": kept,
        "labels": _label_column(kept, design),
        "trend": None if design.doses is None else str(design.groups.key),
        "isAdjusted": bool(design.covariates),
        "contrasts": list(contrasts.values()),
        "features": [
            each.packed(keys, digits, gene_maps(each, leading, shown, share))
            for each, share in zip(features.values(), shares, strict=True)
        ],
        "sets": sets,
        "summary": {
            "found": found,
            "warnings": list(dict.fromkeys(warned)),
            "sections": sections,
            "mixing": mixing,
            "footer": _footer(analysis, lists, len(keys), kept),
        },
    }


def _shares(sizes: list[int]) -> np.ndarray:
    """Parts of a budget. A short list gets more than its part, so that its maps are full."""
    return np.sqrt(sizes) / np.sqrt(sizes).sum()


def _digits(design: explain.Design) -> int:
    """The decimals of an effect. That of a trend is for one unit, which may be a small part of its range."""
    if design.doses is None:
        return 2
    return 2 + max(0, int(np.ceil(np.log10(np.nanmax(design.doses) - np.nanmin(design.doses)))))


def _term_lists(analysis: Analysis, features: dict[str, Features], n_comparisons: int) -> list[TermList]:
    """Small collections stay whole, and the large ones share what is left."""
    sizes = [len(terms.stream.network.wiring.term_ids) for terms in analysis.terms]
    room, most = min(MAX_ROWS // n_comparisons, MAX_TERMS), dict[int, int]()
    for done, at in enumerate(np.argsort(sizes)):
        most[at] = max(1, min(sizes[at], (room - sum(most.values())) // (len(sizes) - done)))
    return [TermList(terms, features[terms.modality], most[at]) for at, terms in enumerate(analysis.terms)]


def _described(terms: TermList, design: explain.Design) -> dict[str, Any]:
    wiring, modality = terms.network.wiring, terms.terms.modality
    name = _words.modality_name(modality)
    features = _words.counted(terms.terms.stream.n_features, _words.feature_noun(modality))
    source = ", ".join(filter(None, [wiring.source, wiring.release]))
    return {
        "name": f"{terms.terms.prior} ({name})" if terms.terms.prior else f"{name} terms",
        "introduction": f"{_words.counted(len(wiring.term_ids), 'term')} of {source}, scored on {features}. "
        "Up and Down count those with padj < 0.05.",
        "caution": _words.caution(modality, len(terms.features.ids), terms.tested.values()),
        "definitions": _words.definitions(design, "term"),
    }


def _leading_genes(lists: list[TermList]) -> set[str]:
    rows = (each.rows for terms in lists for each in terms.tested.values())
    return {
        name
        for part in rows
        for top in part["top_genes"][part["turn"] < _N_LEADING]
        for name in top.split(", ")
    }


def _type_column(kept: list[dict[str, Any]]) -> str | None:
    """The first column whose name and size are those of cell types."""
    for column in kept:
        is_named_so = any(word in column["name"].lower() for word in ("type", "cluster", "annot"))
        if is_named_so and 3 < len(column.get("levels", ())) < MAX_LEVELS:
            return column["name"]
    return None


def _label_column(kept: list[dict[str, Any]], design: explain.Design) -> str | None:
    """The column that labels the map: the groups, unless they are too few to find one's way by."""
    sizes = {column["name"]: len(column["levels"]) for column in kept if "levels" in column}
    own = [str(each.key) for each in (design.levels, design.groups) if each and design.doses is None]
    return next((name for name in own if sizes.get(name, 0) > 3), _type_column(kept) or next(iter(own), None))


def _footer(analysis: Analysis, lists: list[TermList], n_shown: int, kept: list[dict[str, Any]]) -> list[str]:
    lines = []
    if n_shown >= MAX_COMPARISONS:
        lines.append(f"This file holds at most {MAX_COMPARISONS} comparisons, of the largest groups.")
    for terms in lists:
        if len(terms.kept) < (n_terms := len(terms.network.wiring.term_ids)):
            name = terms.terms.prior or _words.modality_name(terms.terms.modality)
            lines.append(
                f"Of the {n_terms:,} {name} terms, it holds the strongest {len(terms.kept):,}, hits first."
            )
    names = _words.joined(f"“{column['name']}”" for column in kept)
    return [
        "A term is a set of genes. It rises when they do, which does not prove that its process runs.",
        " ".join(
            [
                *lines,
                "Numbers are rounded. The table of differential terms has every row in full.",
            ]
        ),
        f"For the cells on the map, this file holds coarse scores and gene values, and {names}. It holds no "
        f"cell names. Made with NetworkVI {networkvi.__version__}.",
    ]
