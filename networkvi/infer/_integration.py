"""What is fitted once the weights are trained, and how a reference is extended for a query."""

import math
import warnings
from numbers import Real
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from networkvi.data import Cells, Data, evenly_by, extend, known_labels
from networkvi.infer._embedding import (
    CORRECTION,
    GEOMETRY,
    Embedding,
    extend_correction,
    fit_correction,
    fit_geometry,
    posterior,
)
from networkvi.infer._fitted import Fitted
from networkvi.infer._joining import extend_bridges
from networkvi.infer._labels import CLASSIFIER, NOVELTY, fit_classifier, fit_novelty

_MIXING = "mixing"
_N_CELLS = 20_000
_MIN_LABELLED = 100  # Fewer describe their types so poorly that their own batch would seem novel.
_FIRST_LAYERS = ("genes", "programs")


def checked_mixing(fitted: Fitted, strength: float | None) -> float:
    """A user's `batch_mixing`; for `None`, the model's own."""
    if strength is None:
        return fitted.extras.get(_MIXING, {}).get("strength", 1.0)
    if not isinstance(strength, Real) or not 0 <= strength < math.inf:
        raise ValueError(f"batch_mixing is {strength!r}: pass 0 for none, 1 for the default, or more.")
    return float(strength)


def integrated(fitted: Fitted, cells: Cells, strength: float) -> Fitted:
    """The model with its embedding fitted to `cells`; with labels, also its classifier and novelty."""
    fitted = _with_embedding(fitted, cells, strength)
    if fitted.layout.setup.labels_key is None:
        return fitted
    is_labelled = None
    if not fitted.is_query:
        fitted = fitted.with_extra(CLASSIFIER, fit_classifier(fitted, cells))
        is_labelled = known_labels(cells.data, fitted.layout.setup)[0] >= 0
        if is_labelled.all() or is_labelled.sum() < _MIN_LABELLED:
            return fitted.with_extra(NOVELTY, {})
    return fitted.with_extra(NOVELTY, fit_novelty(fitted, fitted.extras[CLASSIFIER], cells, is_labelled))


@torch.no_grad()
def _with_embedding(fitted: Fitted, cells: Cells, strength: float) -> Fitted:
    """For a query, only its new batches are fitted."""
    batch, n_batches = cells.codes[:, 0], len(fitted.layout.categories[0])
    n_fixed = fitted.extras[_MIXING]["n_fixed"] if fitted.is_query else 0
    fitted = fitted.with_extra(_MIXING, {"strength": strength, "n_fixed": n_fixed})
    if not (is_new := batch >= n_fixed).any():
        return fitted
    positions = evenly_by(np.where(is_new, batch, -1), _N_CELLS)
    codes = torch.from_numpy(batch[positions])
    cells = cells.hold(positions)
    if fitted.is_query:
        points, new = _uncorrected(fitted, cells, positions), range(n_fixed, n_batches)
        return fitted.with_extra(
            CORRECTION, extend_correction(fitted.extras[CORRECTION], points, codes, new, strength)
        )
    # Bridges have already scaled each dimension by how far the modalities agree on it.
    geometry = {} if fitted.module.bridges else fit_geometry(fitted, cells, positions)
    fitted = fitted.with_extra(GEOMETRY, geometry)
    points = _uncorrected(fitted, cells, positions)
    return fitted.with_extra(CORRECTION, fit_correction(points, codes, n_batches, strength))


def _uncorrected(fitted: Fitted, cells: Cells, positions: np.ndarray) -> Tensor:
    z = posterior(fitted, fitted.minibatches(cells, positions))[0]
    return Embedding(fitted.extras.get(GEOMETRY, {}), {}).uncorrected(z)


def for_query(reference: Fitted, query: Data, unfrozen: bool | Literal["first_layers"]) -> Fitted:
    """A copy with rows for the query's new categories. Only those learn, unless `unfrozen` opens more."""
    classifier = reference.extras.get(CLASSIFIER)
    if classifier and "profiles" not in classifier and "rna" in reference.wirings:
        warnings.warn(
            "The reference holds no gene profiles of its types, so only very different cells will be called "
            "unknown. Load it with its data, label more cells if it has few, and call its mix_batches().",
            stacklevel=3,
        )
    layout, old = extend(reference.layout, query), reference.module
    with torch.random.fork_rng(devices=[]):
        module = type(old)(reference.wirings, old.architecture, layout.covariates).eval()
    known, state = old.state_dict(), module.state_dict()
    # A new block of categories starts at the mean of the reference's.
    start = {name: known[name.rsplit(".", 1)[0] + ".0"].mean(0) for name in state if name not in known}
    module.load_state_dict(known | {name: row.expand_as(state[name]) for name, row in start.items()})
    first_layers = _FIRST_LAYERS if old.architecture.hierarchy else (*_FIRST_LAYERS, "terms")
    for name, parameter in module.named_parameters():
        is_first = name.startswith("encoders.") and name.split(".")[2] in first_layers
        opened = unfrozen is True or (unfrozen == "first_layers" and is_first)
        parameter.requires_grad_(name in start or (opened and parameter.requires_grad))
    # The shifts of the reference's batches are fixed for good.
    mixing = {"strength": checked_mixing(reference, None), "n_fixed": len(reference.layout.categories[0])}
    fitted = Fitted(
        module, layout, reference.wirings, True, {**reference.extras, _MIXING: mixing, NOVELTY: {}}
    )
    if module.bridges:
        extend_bridges(fitted, Cells(query, layout, quiet=True))
    return fitted
