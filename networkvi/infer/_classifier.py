"""Labels for all cells from those of some: a logistic regression in the embedding."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin_min

from networkvi.data import Cells, known_labels
from networkvi.infer._embedding import memberships
from networkvi.infer._fitted import Fitted, evenly_by
from networkvi.infer._latent import places
from networkvi.infer._misfit import MISFIT, misfits

CLASSIFIER = "classifier"
_N_CELLS, _N_FOLDS = 5000, 5
_CELLS_PER_CENTRE, _N_CENTRES = 5, 100
_N_LANDMARKS = 8  # For each class.
_INVERSE_PENALTIES = (1.0, 4.0, 16.0, 64.0, 256.0)
_FAR = 2.0  # In multiples of the distance within which 95% of the reference's cells have a landmark.
_LEAST_FAR = 0.3  # Of the size of the embedding, or tight classes would leave a query no room.


def fit_classifier(fitted: Fitted, cells: Cells) -> dict[str, Any]:
    """Weights for the labelled cells, with the penalty that gives held-out cells the likeliest labels."""
    codes, classes = known_labels(cells.data, fitted.layout.setup)
    positions = evenly_by(codes, _N_CELLS)
    points, labels = places(fitted, fitted.minibatches(cells, positions)), codes[positions]
    # The sample favours rare classes, which the weights undo.
    weights = (np.bincount(codes[codes >= 0]) / np.bincount(labels))[labels]
    landmarks = np.vstack([_centres(points[labels == code], _N_LANDMARKS) for code in range(len(classes))])
    everyone = places(fitted, fitted.minibatches(cells, evenly_by(np.zeros_like(codes), _N_CELLS)))
    distances = pairwise_distances_argmin_min(everyone, landmarks)[1] + 1e-6
    # These centres know no label, or cross-validation would flatter the fit.
    centres = _centres(everyone, _N_CENTRES)
    scale = float(np.sqrt(everyone.var(0).sum()) + 1e-6)
    stored = {
        "classes": classes,
        "centres": centres,
        "landmarks": landmarks,
        "width": float(np.square(pairwise_distances_argmin_min(everyone, centres)[1]).mean() + 1e-6),
        "far": max(float(_FAR * np.quantile(distances, 0.95)), _LEAST_FAR * scale),
        "scale": scale,
    }
    features, weights = _features(stored, points), weights / weights.mean()
    inverse_penalty = _INVERSE_PENALTIES[int(_held_out_losses(features, labels, weights).argmin())]
    return stored | {"weights": _regress(features, labels, weights, inverse_penalty, len(classes))}


def probabilities(fitted: Fitted, points: np.ndarray) -> np.ndarray:
    """Cells × classes, for these places in the embedding."""
    stored = fitted.extras[CLASSIFIER]
    return softmax(_features(stored, points) @ stored["weights"][:-1] + stored["weights"][-1], axis=1)


def novelty(
    fitted: Fitted, cells: Cells, positions: np.ndarray, points: np.ndarray, batch_size: int | None
) -> np.ndarray:
    """How unlike the labelled cells each of these is, with 1 as the limit. `points` are their places."""
    stored = fitted.extras[CLASSIFIER]
    distance = pairwise_distances_argmin_min(points, stored["landmarks"])[1] / stored["far"]
    if not fitted.extras.get(MISFIT):
        return distance
    misfit = misfits(fitted, fitted.minibatches(cells, positions, batch_size))
    # The distance says little unless it is large.
    return np.where(np.isnan(misfit) | (distance > np.maximum(misfit, 1)), distance, misfit)


def _centres(points: np.ndarray, most: int) -> np.ndarray:
    n_centres = np.clip(len(np.unique(points, axis=0)) // _CELLS_PER_CENTRE, 1, most)
    return KMeans(n_centres, n_init=1, max_iter=20, random_state=0).fit(points).cluster_centers_


def _features(stored: Mapping[str, Any], points: np.ndarray) -> np.ndarray:
    """The places, and their shares in soft clusters, which let a class have any shape."""
    shares = memberships(torch.from_numpy(points), torch.from_numpy(stored["centres"]), stored["width"])
    return np.hstack([points / stored["scale"], shares.numpy()], dtype=np.float64)


def _held_out_losses(features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The cross-validated log loss of each penalty."""
    folds = np.argsort(np.argsort(labels, kind="stable")) % _N_FOLDS
    # A class of one cell cannot be held out.
    folds[np.bincount(labels)[labels] == 1] = -1
    losses, n_classes = np.zeros(len(_INVERSE_PENALTIES)), labels.max() + 1
    for held in (folds == fold for fold in np.unique(folds[folds >= 0])):
        for at, inverse_penalty in enumerate(_INVERSE_PENALTIES):
            found = _regress(features[~held], labels[~held], weights[~held], inverse_penalty, n_classes)
            chances = softmax(features[held] @ found[:-1] + found[-1], axis=1)
            losses[at] -= weights[held] @ np.log(chances[np.arange(held.sum()), labels[held]] + 1e-12)
    return losses


def _regress(
    features: np.ndarray, labels: np.ndarray, weights: np.ndarray, inverse_penalty: float, n_classes: int
) -> np.ndarray:
    """A column for each class, with the intercepts in the last row."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        model = LogisticRegression(C=inverse_penalty, max_iter=200).fit(features, labels, weights)
    found = np.vstack([model.coef_.T, model.intercept_])
    return np.pad(found, ((0, 0), (n_classes - found.shape[1], 0)))  # Two classes share one column.
