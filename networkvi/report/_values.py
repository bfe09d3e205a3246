"""Numbers in the few characters that the page needs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

N_STEPS = 16
_LETTERS = np.frombuffer(b"0123456789abcdef-", np.uint8)


def rounded(values: ArrayLike, digits: int = 2) -> list[Any]:
    """Plain numbers, with `None` for any that is not finite."""
    numbers = np.asarray(values, dtype=float).round(digits) + 0.0  # Adding zero turns -0 into 0.
    return np.where(np.isfinite(numbers), numbers, np.array(None)).tolist()


def p_values(values: ArrayLike, alpha: float) -> list[float | None]:
    """Two digits of each. One that is under `alpha` stays under it."""

    def short(value: float) -> float:
        return min(float(f"{value:.1e}"), round(0.98 * alpha, 3) if value < alpha else 1)

    return [None if np.isnan(value) else short(value) for value in np.asarray(values, dtype=float)]


def score(values: np.ndarray) -> dict[str, Any]:
    """A letter for each cell: its step between the 1st and 99th percentiles, or `-` where it has no value."""
    known = values[is_known := np.isfinite(values)]
    ordered, n_outside = np.sort(known) if len(known) else np.zeros(1), len(known) // 100
    low, high = ordered[n_outside], ordered[-1 - n_outside]
    if low == high:
        # What only a few cells have must still show.
        low, high = ordered[0], ordered[-1]
    steps = np.full(len(values), N_STEPS)
    steps[is_known] = np.rint((N_STEPS - 1) * ((known - low) / (high - low or 1)).clip(0, 1))
    return {
        "low": float(f"{low:.3g}"),
        "high": float(f"{high:.3g}"),
        "steps": _LETTERS[steps].tobytes().decode(),
    }
