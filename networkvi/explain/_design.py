"""Which cells a comparison takes, and as which replicates."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from networkvi._messages import listed
from networkvi.data import Data, Labels

MIN_CELLS = 5  # In a group, or in each of its samples.
_MIN_SAMPLES = 2


class Strata(NamedTuple):
    """The cells of one comparison, each in a stratum: a pair of group and sample."""

    positions: np.ndarray
    of_cell: np.ndarray
    group: np.ndarray
    sample: np.ndarray


@dataclass
class Design:
    """The groups to test, and the one to test against; `None` is the rest."""

    groups: Labels
    tested: list[int]
    reference: int | None
    samples: Labels | None = None
    levels: Labels | None = None

    @classmethod
    def of(
        cls,
        data: Data,
        groupby: str,
        group1: Any,
        group2: Any,
        sample_key: str | None = None,
        within: str | None = None,
    ) -> Self:
        """A user's arguments, checked."""
        groups = Labels.of(data, groupby)
        samples, levels = (None if key is None else Labels.of(data, key) for key in (sample_key, within))
        reference = None if group2 is None else groups.code(group2)
        if group1 is None:
            tested = [code for code in range(len(groups.values)) if code != reference]
        else:
            tested = list(dict.fromkeys(groups.code(name) for name in np.array(group1, dtype=object).ravel()))
        if reference in tested:
            raise ValueError(f"group1 and group2 are both {group2!r}: name two different groups.")
        if len(groups.values) < 2 or not tested:
            raise ValueError(f"A comparison needs two groups, and obs[{groups.key!r}] has {groups.values}.")
        return cls(groups, tested, reference, samples, levels)

    @classmethod
    def of_one(
        cls, data: Data, groupby: str, group1: Any, group2: Any, sample_key: str | None = None
    ) -> Self:
        """:meth:`of` for a single comparison."""
        design = cls.of(data, groupby, [group1], group2, sample_key)
        if len(design.tested) > 1:
            raise ValueError(f"group1 is {group1!r}: name one group.")
        return design

    @property
    def columns(self) -> list[Labels]:
        return [labels for labels in (self.groups, self.samples, self.levels) if labels is not None]

    def strata(self) -> Iterator[tuple[Any, Strata]]:
        """The labelled cells of each level of `within` that has any; the level is `None` without it."""
        used = np.logical_and.reduce([labels.codes >= 0 for labels in self.columns])
        if self.reference is not None:
            used &= np.isin(self.groups.codes, [*self.tested, self.reference])
        samples = np.zeros_like(self.groups.codes) if self.samples is None else self.samples.codes
        n_samples = max(samples.max(), 0) + 1
        for code, level in enumerate([None] if self.levels is None else self.levels.values):
            positions = np.flatnonzero(used if self.levels is None else used & (self.levels.codes == code))
            if len(positions):
                pairs = self.groups.codes[positions] * n_samples + samples[positions]
                pairs, of_cell = np.unique(pairs, return_inverse=True)
                yield level, Strata(positions, of_cell, *np.divmod(pairs, n_samples))

    def replicates(self, strata: Strata, n_cells: np.ndarray, group: int) -> list[dict[int, np.ndarray]]:
        """For a group and for its reference, the strata of each sample that has enough cells."""
        other = strata.group != group if self.reference is None else strata.group == self.reference
        sides = []
        for side in (strata.group == group, other):
            sizes = np.bincount(strata.sample[side], n_cells[side])
            large = np.flatnonzero(sizes >= MIN_CELLS).tolist()
            sides.append({sample: np.flatnonzero(side & (strata.sample == sample)) for sample in large})
        return sides

    def is_enough(self, n_replicates: int) -> bool:
        return n_replicates >= (1 if self.samples is None else _MIN_SAMPLES)

    def describe(self, group: int | None) -> str:
        return "the rest" if group is None else repr(self.groups.values[group])

    def too_small(self, names: list[str], failed: set[int | None]) -> str:
        """Say which comparisons cannot be made, what they need, and which groups would do."""
        samples = np.zeros_like(self.groups.codes) if self.samples is None else self.samples.codes
        cells = pd.DataFrame({"group": self.groups.codes, "sample": samples})
        sizes = cells[(cells >= 0).all(axis=1)].value_counts()
        valid = [
            self.groups.values[code]
            for code, count in (sizes >= MIN_CELLS).groupby("group").sum().items()
            if self.is_enough(count) and code not in failed
        ]
        need = f"{MIN_CELLS} cells with the modality"
        if self.samples is not None:
            need = f"{_MIN_SAMPLES} samples of obs[{self.samples.key!r}], each of {need}"
        return (
            f"Too small to test in obs[{self.groups.key!r}]: {listed(names, quoted=False)}. "
            f"Each side needs {need}. Groups that are large enough: {listed(valid)}."
        )
