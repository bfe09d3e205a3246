"""The comparisons of a design that can be made, and what to say of the others."""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from networkvi._messages import listed
from networkvi.explain._contrast import Confounded, Contrast
from networkvi.explain._design import Design
from networkvi.explain._level import Level, Pooled


class Part(NamedTuple):
    """One level's share of a comparison, with the contrast within that level alone."""

    level: Level
    group: int
    pooled: Pooled
    contrast: Contrast


class Planned(NamedTuple):
    """A comparison: the columns that name it, its model, and the levels that it takes."""

    keys: dict[str, Any]
    contrast: Contrast
    parts: list[Part]


def contrasts(design: Design, is_scored: np.ndarray, *, strict: bool) -> Iterator[Planned]:
    """Each comparison that the cells allow. Any other is an error if `strict`, and else a warning."""
    small: dict[str, None] = {}
    confounded: dict[str, list[str]] = {}
    failed, n_done = set[int | None](), 0

    def name_of(group: int | None, level: Level) -> str:
        name = design.describe(group) if design.doses is None else "the trend"
        return name + ("" if design.levels is None else f" in {level.name!r}")

    def part_of(level: Level, group: int) -> Iterator[Part]:
        if sides := level.too_small(group):
            small[name_of(sides[0], level)] = None
            failed.update(sides[: design.levels is None])
            return
        pooled = level.pooled(group)
        try:
            yield Part(level, group, pooled, Contrast(design, [pooled.replicates]))
        except Confounded as error:
            confounded.setdefault(str(error), []).append(name_of(group, level))

    levels = (Level(design, name, strata, is_scored) for name, strata in design.strata())
    for together in [list(levels)] if design.is_interaction else ([level] for level in levels):
        for group in design.tested:
            parts = [part for level in together for part in part_of(level, group)]
            name = design.groups.values[group] if design.doses is None else design.groups.key
            for at, part in enumerate(parts if len(parts) > design.is_interaction else []):
                column, contrast = "within", part.contrast
                if design.is_interaction:
                    column, contrast = (
                        "interaction",
                        Contrast(design, [p.pooled.replicates for p in parts], at),
                    )
                n_done += 1
                keys = {} if design.levels is None else {column: part.level.name}
                yield Planned(keys | {"group": name}, contrast, parts)

    messages = [f"Cannot test {listed(names, quoted=False)}. {why}" for why, names in confounded.items()]
    if small or not (n_done or messages):
        messages.append(design.too_small(list(small) or ["every group"], failed))
    if messages and (strict or not n_done):
        raise ValueError(messages[0])
    for message in messages:
        warnings.warn(message, stacklevel=2)
