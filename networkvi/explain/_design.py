"""Which cells a comparison takes, and as which replicates."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from networkvi._messages import listed
from networkvi.data import Data, Labels, obs_column
from networkvi.explain._covariates import Covariate, is_numeric, numbers

MIN_CELLS = 5  # In a group, or in each of its samples.
_MIN_SAMPLES = 2
_MAX_STEPS = 20  # A sample with more values of a trend than this has them in so many bins.


class Strata(NamedTuple):
    """The cells of one comparison, each in a stratum: a pair of group and sample."""

    positions: np.ndarray
    of_cell: np.ndarray
    group: np.ndarray
    sample: np.ndarray


@dataclass
class Design:
    """The groups to test, and the one to test against; `None` is the rest.

    `levels` are those of `within`, or of the interaction. For a trend, `doses` holds each cell's number, and
    the groups are its steps.
    """

    groups: Labels
    tested: list[int]
    reference: int | None
    samples: Labels | None = None
    levels: Labels | None = None
    covariates: list[Covariate] = field(default_factory=list)
    is_interaction: bool = False
    doses: np.ndarray | None = None
    is_named: bool = False
    """Whether the user asked for each comparison by name, so that one that cannot be made is an error."""

    @classmethod
    def of(
        cls,
        data: Data,
        groupby: str,
        group1: Any,
        group2: Any,
        sample_key: str | None = None,
        within: str | None = None,
        *,
        covariate_keys: str | Sequence[str] | None = None,
        interaction: str | None = None,
        trend: bool | None = False,
        categorical: Collection[str | None] = (),
    ) -> Self:
        """A user's arguments, checked. Covariates in `categorical` are never taken as linear."""
        keys = [covariate_keys] if isinstance(covariate_keys, str) else covariate_keys
        keys = [] if keys is None else list(dict.fromkeys(keys))
        _check_roles(groupby, sample_key, within, interaction, keys)
        groups = Labels.of(data, groupby)
        samples, levels = (
            None if key is None else Labels.of(data, key) for key in (sample_key, interaction or within)
        )
        if interaction is not None and levels is not None and len(levels.values) < 2:
            raise ValueError(
                f"An interaction needs two values, and obs[{interaction!r}] has {levels.values}."
            )
        covariates = [Covariate.of(data, key, as_categories=key in categorical) for key in keys]
        reference = None if group2 is None else groups.code(group2)
        if group1 is None:
            tested = [code for code in range(len(groups.values)) if code != reference]
        else:
            tested = list(dict.fromkeys(groups.code(name) for name in np.array(group1, dtype=object).ravel()))
        if reference in tested:
            raise ValueError(f"group1 and group2 are both {group2!r}: name two different groups.")
        if len(groups.values) < 2 or not tested:
            raise ValueError(f"A comparison needs two groups, and obs[{groups.key!r}] has {groups.values}.")
        design = cls(groups, tested, reference, samples, levels, covariates, interaction is not None)
        design.is_named = group1 is not None and levels is None

        column, has_groups = obs_column(data, groupby), group1 is not None or group2 is not None
        if trend and has_groups:
            raise ValueError(f"A trend takes every value of obs[{groupby!r}]: leave out group1 and group2.")
        if trend is None and not has_groups and is_numeric(column) and len(groups.values) > 2:
            # Numbers may be the names of clusters, unless most of them are too rare to be groups.
            trend = 2 * len(design._large_groups()) < len(groups.values)
            if not trend:
                warnings.warn(
                    f"obs[{groupby!r}] holds numbers, and each is tested as a group against the rest. Pass "
                    "trend=True to test a trend along them, or trend=False to keep the groups.",
                    stacklevel=4,
                )
        if trend:
            design._along(numbers(column, groupby))
        return design

    def _along(self, doses: np.ndarray) -> None:
        """Become the design of a trend."""
        self.doses, self.tested = doses, [0]
        codes, samples = self.groups.codes, self.sample_codes
        if pd.Series(codes)[samples >= 0].groupby(samples[samples >= 0]).nunique().max() > _MAX_STEPS:
            edges = np.unique(np.nanquantile(doses, np.arange(_MAX_STEPS) / _MAX_STEPS))
            steps = np.where(codes < 0, -1, np.searchsorted(edges, doses, side="right") - 1)
            self.groups = Labels(self.groups.key, steps, edges.tolist())

    @classmethod
    def of_one(
        cls, data: Data, groupby: str, group1: Any, group2: Any, sample_key: str | None = None
    ) -> Self:
        """:meth:`of` for a single comparison."""
        design = cls.of(data, groupby, [group1], group2, sample_key)
        if len(design.tested) > 1:
            raise ValueError(f"group1 is {group1!r}: name one group.")
        return design

    def by_samples(self) -> Self:
        """The same design, which must have samples."""
        if self.samples is None:
            raise ValueError("sample_key is None: name the obs column of the samples, such as the donor.")
        return self

    def placed(self, places: np.ndarray, n_cells: int) -> Self:
        """The design for more cells, among which these have the given places, and the others no label."""

        def spread(values: np.ndarray, fill: int = -1) -> np.ndarray:
            result = np.full(n_cells, fill, dtype=values.dtype)
            result[places] = values
            return result

        columns = {name: getattr(self, name) for name in ("groups", "samples", "levels")}
        return replace(
            self,
            **{
                name: column._replace(codes=spread(column.codes))
                for name, column in columns.items()
                if column
            },
            covariates=[
                each._replace(codes=spread(each.codes), values=spread(each.values))
                for each in self.covariates
            ],
            doses=None if self.doses is None else spread(self.doses),
        )

    @property
    def is_against_rest(self) -> bool:
        """Whether each group stands against a mixture of others, as in a search for markers."""
        is_plain = self.doses is None and not self.is_interaction
        return is_plain and self.reference is None and len(self.groups.values) > 2

    @property
    def sample_codes(self) -> np.ndarray:
        """Each cell's sample. Without samples, all cells are one."""
        return np.zeros_like(self.groups.codes) if self.samples is None else self.samples.codes

    def strata(self) -> Iterator[tuple[Any, Strata]]:
        """The labelled cells of each level that has any; the level is `None` where there are no levels."""
        columns = [self.groups, self.samples, self.levels, *self.covariates]
        used = np.logical_and.reduce([column.codes >= 0 for column in columns if column is not None])
        if self.reference is not None:
            used &= np.isin(self.groups.codes, [*self.tested, self.reference])
        samples = self.sample_codes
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

    def _large_groups(self) -> list[int]:
        cells = pd.DataFrame({"group": self.groups.codes, "sample": self.sample_codes})
        n_samples = (cells[(cells >= 0).all(axis=1)].value_counts() >= MIN_CELLS).groupby("group").sum()
        return [code for code, count in n_samples.items() if self.is_enough(count)]

    def too_small(self, names: list[str], failed: set[int | None]) -> str:
        """Say which comparisons cannot be made, what they need, and which groups would do."""
        start = f"Too small to test in obs[{self.groups.key!r}]: {listed(names, quoted=False)}."
        need = f"{MIN_CELLS} cells with the modality"
        if self.doses is not None:
            units = "values" if self.samples is None else f"samples of obs[{self.samples.key!r}] or values"
            return f"{start} A trend needs two values, and 3 {units} in all, each with {need}."
        if self.samples is not None:
            need = f"{_MIN_SAMPLES} samples of obs[{self.samples.key!r}], each of {need}"
        if self.is_interaction:
            need += ", in two values of the interaction"
        valid = [self.groups.values[code] for code in self._large_groups() if code not in failed]
        return f"{start} Each side needs {need}. Groups that are large enough: {listed(valid)}."


def _check_roles(
    groupby: str, sample_key: str | None, within: str | None, interaction: str | None, covariates: list[str]
) -> None:
    if within is not None and interaction is not None:
        raise ValueError("within and interaction are both given: pass one, and subset adata for the other.")
    if interaction == groupby:
        raise ValueError(f"groupby and interaction are both {groupby!r}: name two different columns.")
    if covariates and sample_key is None:
        raise ValueError("Covariates are adjusted for between samples: pass sample_key, such as the donor.")
    if sample_key in covariates:
        raise ValueError(
            f"obs[{sample_key!r}] holds the samples, which are paired wherever one is on both sides: leave "
            "it out of covariate_keys."
        )
