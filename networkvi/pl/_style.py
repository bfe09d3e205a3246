"""What the plots share: axes, colours and labels."""

import textwrap

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from numpy.typing import ArrayLike

RISE, FALL, PLAIN = "#b2182b", "#2166ac", "#bdbdbd"
EFFECT = "effect (standard deviations)"


def axes(ax: Axes | None, width: float, height: float) -> Axes:
    """`ax`, or new axes in a figure of this size."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def text(label: object, width: int = 60, lines: int = 1) -> str:
    """A label on at most so many lines, which matplotlib will not read as mathematics."""
    words = str(label)
    # Gene sets are named in one long word, which cannot be wrapped at spaces.
    parts = textwrap.wrap(words, width) if lines > 1 else [words[:width], words[width:]]
    shown = "\n".join(parts[:lines]) + "…" * any(parts[lines:])
    return shown.replace("$", r"\$")


def effect_colours(effects: ArrayLike) -> ScalarMappable:
    """A colour scale with white at zero."""
    values = np.abs(np.asarray(effects, dtype=float))
    limit = values[np.isfinite(values)].max(initial=0) or 1.0
    return ScalarMappable(Normalize(-limit, limit), colormaps["RdBu_r"].with_extremes(bad=PLAIN))


def colour_bar(colours: ScalarMappable, ax: Axes, label: str) -> None:
    ax.figure.colorbar(colours, ax=ax, label=label, shrink=0.6, aspect=15)


def check_count(n: int, name: str = "n") -> None:
    if n < 1:
        raise ValueError(f"{name} is {n}: pass at least 1.")
