"""From cells to named programs and their scores."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData

from networkvi.data import Correlation, Labels, correlation, evenly, label, one_hot
from networkvi.prior import Wiring
from networkvi.programs._background import follow
from networkvi.programs._names import Terms, Vocabulary, best_terms, name_programs, readable
from networkvi.programs._populations import population_programs
from networkvi.programs._residuals import Residuals
from networkvi.programs._scoring import Decode, Scoring
from networkvi.programs._search import Found, cosines, is_depth, search, unit_rows

_STABLE, _MIN_STABILITY = 0.8, 0.3
_CHANCE_STABILITY = 0.5  # Each half is part of the whole, so noise comes back this well. Only a name tells.
_MIN_CELLS_FOR_EXEMPTION = 1000  # In fewer, a few poor cells can correlate a term's genes.
_N_TOP, _N_LISTED = 10, 50


def discover(
    residuals: Residuals,
    wirings: Mapping[str, Wiring],
    naming: Terms,
    decode: Decode | None,
    vocabulary: Vocabulary | None,
    *,
    is_chosen: bool,
) -> AnnData:
    """`tl.discover_programs` for the searched cells. If `is_chosen`, only `naming` gives names."""
    cells, modality, groups = residuals.cells, residuals.modality, residuals.within
    seeding = Terms.of(wirings[modality]) if len(wirings[modality].term_ids) else naming
    seeds = seeding.specific(residuals.features)
    found, stability, whole = _search_thrice(residuals, seeds)
    is_nuisance, sd = is_depth(found.weights, whole, residuals.level), whole.sd
    followed = follow(residuals, found, sd)
    is_nuisance |= followed.is_odd
    # What neither half shows is mostly noise, unless it was grown into the genes of one term.
    is_exempt = found.is_grown & (best_terms(found.proven, seeds)["term"].to_numpy() >= 0)
    is_exempt &= len(residuals.positions) >= _MIN_CELLS_FOR_EXEMPTION
    kept = ~is_nuisance & (is_exempt | (stability >= _MIN_STABILITY))
    weights = {name: block[kept] for name, block in followed.weights.items()}
    reading, stability = followed.scoring[kept], stability[kept]
    source, proven = np.where(found.is_grown, "grown", "strong")[kept].astype(object), found.proven[kept]
    if groups is None and residuals.samples is None and kept.any() and len(found.components):
        readers = (unit_rows(found.components) / sd).T.astype(np.float32)
        more = population_programs(residuals, readers, followed, kept, whole.matrix)
        weights = {name: np.vstack([block, more.weights[name]]) for name, block in weights.items()}
        reading, stability = np.vstack([reading, more.scoring]), np.r_[stability, more.stability]
        source = np.r_[source, ["population"] * len(more.scoring)]
        proven = np.vstack([proven, more.weights[modality][:, residuals.features]])
    names, listed = name_programs(proven, residuals.features, naming, vocabulary, is_chosen=is_chosen)
    variance = (weights[modality][:, residuals.features] ** 2).sum(1) / len(residuals.features)
    order = np.argsort(-variance, kind="stable")
    order = order[((stability >= _CHANCE_STABILITY) | (names["name"] != "").to_numpy())[order]]
    if not len(order):
        warnings.warn(
            f"No program stands out from the noise of these {len(residuals.positions):,} cells.", stacklevel=3
        )
    weights = {name: block[order].astype(np.float32) for name, block in weights.items()}
    scoring, scores = _standardised(residuals, reading[order], decode)

    var, annotated = _described(wirings, weights, modality, names.iloc[order], listed[order])
    var.insert(7, "variance", variance[order])
    var.insert(8, "stability", stability[order])
    var.insert(9, "stable", stability[order] >= _STABLE)
    var.insert(10, "source", source[order])
    if groups is not None:
        var["varies_most_in"] = _varies_most_in(scores, groups, residuals.groups)

    features = cells.layout.features
    uns = {
        "modality": modality,
        "prior": naming.source,
        "release": naming.release,
        "within": "" if groups is None else groups.key,
        "features": np.array([name for names in features.values() for name in names], dtype=object),
        "feature_labels": np.concatenate([readable(wirings[name]) for name in features]),
        "feature_modality": np.repeat(np.array(list(features), object), list(map(len, features.values()))),
        "scale": scoring.scale(),
    }
    varm = {
        "weights": np.hstack(list(weights.values())),
        "annotated": annotated,
        "scoring": scoring.weights.T.copy(),
        "offsets": np.column_stack([scoring.offset, scoring.imputed_offset]),
    }
    return AnnData(scores, cells.obs.iloc[residuals.positions].copy(), var, {"networkvi": uns}, varm=varm)


def _search_thrice(residuals: Residuals, terms: Terms) -> tuple[Found, np.ndarray, Correlation]:
    """The programs of all cells, how well each comes back in both halves, and the features' correlations."""
    observed, left = residuals.summed(2)

    def run(parts: slice) -> tuple[Found, Correlation]:
        whole = correlation(*observed[parts])
        unexplained = correlation(*left[parts]) if left else None
        return search(whole, unexplained, terms.members, residuals.level), whole

    halves = [run(slice(half, half + 1))[0].weights for half in range(2)]
    found, whole = run(slice(0, 2))
    return found, np.minimum(*(cosines(found.weights, half).max(1, initial=0) for half in halves)), whole


def _standardised(
    residuals: Residuals, weights: np.ndarray, decode: Decode | None
) -> tuple[Scoring, np.ndarray]:
    """A scoring with mean 0 and standard deviation 1 in the searched cells, and their scores."""
    cells, modality, zeros = residuals.held, residuals.modality, np.zeros(len(weights), dtype=np.float32)
    names, ids = cells.layout.features[modality], cells.layout.ids.get(modality, [])
    raw = Scoring(
        modality, names, ids, residuals.scalers[modality], weights.T.astype(np.float32), zeros, zeros
    )
    scores = raw.scores(cells, residuals.positions, None)[0]
    mean, sd = scores.mean(0, np.float64).astype(np.float32), scores.std(0, np.float64).astype(np.float32)
    imputed_mean = zeros + np.nan
    if decode is not None:
        # The logarithm of a decoded mean is higher than the mean logarithm of its counts.
        decoded = decode(cells, modality, evenly(residuals.positions, 2048))
        imputed_mean = np.concatenate([raw.sums(inputs) for _, inputs in decoded]).mean(0)
    scoring = raw._replace(weights=raw.weights / sd, offset=mean / sd, imputed_offset=imputed_mean / sd)
    return scoring, (scores - mean) / sd


def _described(
    wirings: Mapping[str, Wiring],
    weights: dict[str, np.ndarray],
    lead: str,
    named: pd.DataFrame,
    listed: np.ndarray,
) -> tuple[pd.DataFrame, np.ndarray]:
    """Each program's name and features, and programs × all features: whether its term lists them."""
    ids, names = (named[column].to_numpy(object) for column in ("term", "name"))
    annotated = {
        name: listed if name == lead else Terms.of(wiring).listed(ids) for name, wiring in wirings.items()
    }
    shown = {name: readable(wiring) for name, wiring in wirings.items()}

    def top(name: str, values: np.ndarray, most: int) -> list[str]:
        order = np.argsort(-values, axis=1, kind="stable")[:, :most]
        return [", ".join(shown[name][at[row[at] > 0]]) for row, at in zip(values, order, strict=True)]

    own = weights[lead]
    names = [name or f"unnamed: {few}" for name, few in zip(names, top(lead, own, 3), strict=True)]
    # Programs that share a term are told apart by their first genes.
    repeated = pd.Series(names, dtype=object).duplicated(keep=False)
    names = [
        f"{a} ({b})" if twice else a for a, b, twice in zip(names, top(lead, own, 2), repeated, strict=True)
    ]
    columns = {
        "name": names,
        "term": ids,
        "padj": named["padj"].to_numpy(),
        "top_genes": top(lead, own, _N_TOP),
        "kind": named["kind"].to_numpy(object),
        "evidence": top(lead, own * listed, _N_TOP),
        "runner_up": named["runner_up"].to_numpy(object),
    }
    columns |= {
        "n_genes": (own > 0).sum(1),
        "added_genes": top(lead, own * (~listed & (ids != "")[:, None]), _N_LISTED),
        "dropped_genes": top(lead, (listed & (own == 0)).astype(float), _N_LISTED),
    }
    columns |= {f"top_{name}": top(name, weights[name], _N_TOP) for name in weights if name != lead}
    var = pd.DataFrame(
        columns, index=pd.Index([f"P{at + 1}" for at in range(len(own))], dtype=str, name="program")
    )
    text = var.columns.difference(["padj", "n_genes"])
    return var.astype(dict.fromkeys(text, object)), np.hstack(list(annotated.values()))


def _varies_most_in(scores: np.ndarray, groups: Labels, codes: np.ndarray) -> np.ndarray:
    cells = one_hot(codes, len(groups.values)).T
    sizes = cells.sum(1).A
    # The extra cells keep a tiny group from leading by chance.
    spread = (cells @ scores**2 - (cells @ scores) ** 2 / sizes.clip(min=1)) / (sizes + 10)
    return np.array([label(value) for value in groups.values], dtype=object)[spread.argmax(0)]
