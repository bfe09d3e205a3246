"""Which cells a comparison takes, and as which replicates."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Self, TypedDict, Unpack

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from networkvi._messages import listed, unknown, with_flag
from networkvi.data import Data, Labels, Setup, has_column, label, obs_column, stand_ins
from networkvi.stats import Formula
from networkvi.tl._columns import MAX_CATEGORIES, MIN_CELLS, Covariate, evident_samples, is_numeric, numbers
from networkvi.tl._source import CountOptions, Source

_N_READ = 100_000
_N_FOR_MARKERS = 50_000  # The rest is scored again at each depth that a group has.
_N_OF_SAMPLE = 2000  # Their mean has an error of 0.02 SD, well below what donors differ by.
_N_OF_STRATUM = 200  # Where cells are the replicates, and the batches are pooled.
_MIN_SAMPLES = 2
_MIN_STEPS = 6
_MAX_STEPS = 20  # A sample with more values of a trend than this has them in so many bins.


class DesignOptions(TypedDict, total=False):
    """The keyword arguments of a study design, which every test takes. See :doc:`/designs`.

    Parameters
    ----------
    sample_key
        The `obs` column of the replicates, such as donors. A sample that is on both sides is paired. By
        default, that of the model's set-up; else the column that evidently holds samples; else cells.
        `False` tests on cells, and then a p-value says nothing about other samples.
    batch_key
        The `obs` column of the batches, by default the model's. It is adjusted for wherever its effect can
        be estimated. `False` leaves it out.
    within
        An `obs` column, such as the cell type, in each of whose values to compare the groups.
    covariate_keys
        Further `obs` columns to adjust for between samples, such as age and sex. Numbers count as linear,
        unless the model has them as categories.
    interaction
        An `obs` column, such as the cell type or the sex. For each of its values, tests whether the response
        differs from the mean response of the others.
    trend
        Test the slope along a numeric `groupby`, such as dose or age. `"smooth"` tests a spline instead,
        and adds each curve's `shape` and `peak` to the table. By default, numbers are a straight trend if
        most of them are too rare to be groups, and otherwise groups, with a warning.

    Examples
    --------
    >>> design = nvi.tl.DesignOptions(within="cell_type", sample_key=False)
    >>> table = nvi.tl.differential_terms(adata, "condition", "stimulated", **design)
    """

    sample_key: str | Literal[False] | None
    batch_key: str | Literal[False] | None
    within: str | None
    covariate_keys: str | Sequence[str] | None
    interaction: str | None
    trend: bool | Literal["smooth"] | None


class Options(DesignOptions, CountOptions, total=False):
    """The further arguments of a test that reads counts."""


def check_options(options: Mapping[str, Any]) -> None:
    """Refuse a keyword that no design has, as Python would."""
    for name in options.keys() - DesignOptions.__annotations__:
        raise TypeError(unknown("argument", name, Options.__annotations__, "the options of a test"))


def source_and_design(
    data: Data, groups: tuple[str, Any, Any], modality: str | None, **options: Any
) -> tuple[Source, "Design"]:
    """A user's arguments to a test, checked. `groups` holds `groupby`, `group1` and `group2`."""
    counts = {name: options.pop(name) for name in CountOptions.__annotations__ if name in options}
    design = Design.of(data, *groups, **options)
    return Source.of(data, modality, options.get("batch_key") or None, **counts), design


def _steps(doses: np.ndarray, n_steps: int) -> np.ndarray:
    """Each value's bin, of so many with as many cells."""
    edges = np.unique(np.nanquantile(doses, np.arange(n_steps) / n_steps))
    return np.searchsorted(edges, doses, side="right") - 1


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
    batch: Covariate | None = None
    doses: np.ndarray | None = None
    is_smooth: bool = False
    is_named: bool = False
    """Whether the user asked for each comparison by name, so that one that cannot be made is an error."""
    read_as: np.ndarray | None = None
    """Each cell's stand-in, if scores are compared on a sample of the cells."""

    @classmethod
    def of(
        cls,
        data: Data,
        groupby: str,
        group1: Any = None,
        group2: Any = None,
        setup: Setup | None = None,
        **options: Unpack[DesignOptions],
    ) -> Self:
        """A user's arguments, checked, with the samples and the batch of `setup` as defaults.

        The categories of `setup` are never taken as linear.
        """
        if not isinstance(data, AnnData | MuData):
            raise TypeError(f"Expected an AnnData or a MuData, not a {type(data).__name__}.")
        check_options(options)
        setup = setup or Setup()
        within, interaction = options.get("within"), options.get("interaction")
        keys = options.get("covariate_keys")
        keys = [keys] if isinstance(keys, str) else [] if keys is None else list(dict.fromkeys(keys))
        if within is not None and interaction is not None:
            raise ValueError(
                "within and interaction are both given: pass one, and subset adata for the other."
            )
        if interaction == groupby:
            raise ValueError(f"groupby and interaction are both {groupby!r}: name two different columns.")

        design = cls._of_groups(Labels.of(data, groupby), group1, group2)
        if (levels_key := interaction or within) is not None:
            design.levels, design.is_interaction = Labels.of(data, levels_key), interaction is not None
            if design.is_interaction and len(design.levels.values) < 2:
                raise ValueError(
                    f"An interaction needs two values, and obs[{interaction!r}] has {design.levels.values}."
                )
        design.is_named = group1 is not None and levels_key is None

        sample_key, batch_key = options.get("sample_key"), options.get("batch_key")
        # Other data need not have the columns of the set-up.
        if batch_key is None and setup.batch_key is not None and has_column(data, setup.batch_key):
            batch_key = setup.batch_key
        if sample_key is None and setup.sample_key not in (None, groupby, levels_key):
            sample_key = setup.sample_key if has_column(data, str(setup.sample_key)) else None
        column, trend = obs_column(data, groupby), options.get("trend")
        is_continuous = is_numeric(column) and MIN_CELLS * len(design.groups.values) > len(column)
        design._take_samples(data, sample_key, batch_key or None, keys, is_trend=bool(trend) or is_continuous)
        categorical = {*setup.categorical_keys, setup.batch_key or "", batch_key or ""}
        n_samples = 0 if design.samples is None else len(design.samples.values)
        design.covariates = [
            Covariate.of(data, key, as_categories=key in categorical, n_samples=n_samples) for key in keys
        ]

        has_groups = group1 is not None or group2 is not None
        if trend not in (None, True, False, "smooth"):
            raise ValueError(f"trend is {trend!r}: pass True for a straight line, 'smooth', or False.")
        design.is_smooth = trend == "smooth"
        if design.is_smooth and design.is_interaction:
            raise ValueError(
                "An interaction compares slopes: pass trend=True, or within= for a curve in each."
            )
        if trend and has_groups:
            raise ValueError(f"A trend takes every value of obs[{groupby!r}]: leave out group1 and group2.")
        if trend is None and not has_groups and is_numeric(column) and len(design.groups.values) > 2:
            # Numbers may be the names of clusters, unless most of them are too rare to be groups.
            trend = 2 * len(design._large_groups()) < len(design.groups.values)
            if not trend:
                warnings.warn(
                    f"obs[{groupby!r}] holds numbers, and each is tested as a group against the rest. Pass "
                    "trend=True to test a trend along them, or trend=False to keep the groups.",
                    stacklevel=4,
                )
        if trend:
            design._along(numbers(column, groupby))
        return design

    @classmethod
    def _of_groups(cls, groups: Labels, group1: Any, group2: Any) -> Self:
        reference = None if group2 is None else groups.code(group2)
        if group1 is None:
            tested = [code for code in range(len(groups.values)) if code != reference]
        else:
            tested = list(dict.fromkeys(groups.code(name) for name in np.array(group1, dtype=object).ravel()))
        if reference in tested:
            raise ValueError(f"group1 and group2 are both {group2!r}: name two different groups.")
        if len(groups.values) < 2 or not tested:
            raise ValueError(f"A comparison needs two groups, and obs[{groups.key!r}] has {groups.values}.")
        return cls(groups, tested, reference)

    def _take_samples(
        self,
        data: Data,
        sample_key: str | Literal[False] | None,
        batch_key: str | None,
        covariates: list[str],
        *,
        is_trend: bool,
    ) -> None:
        """Set the replicates and the batch."""
        if batch_key is not None:
            obs_column(data, batch_key)
        if sample_key is None:
            sides = np.where(self._is_compared, self.groups.codes, -1)
            taken = self.groups.key, self.levels and self.levels.key
            sample_key, lone = evident_samples(data, self.groups.key, sides, batch_key, taken)
            if is_trend and lone is not None and len(self.groups.values) > 2:
                # No two cells share a pseudotime, and no two donors need share an age.
                sample_key, lone = evident_samples(data, self.groups.key, sides.clip(max=0), batch_key, taken)
            # One sample on each side is no replicate. It is a batch that coincides with the groups.
            batch_key = batch_key or lone
        if covariates and not sample_key:
            error = ValueError(
                "Covariates are adjusted for between samples: pass sample_key, such as the donor."
            )
            raise with_flag(error, "pass --sample-key KEY")
        if sample_key in covariates:
            raise ValueError(
                f"obs[{sample_key!r}] holds the samples, which are paired wherever one is on both sides: "
                "leave it out of covariate_keys."
            )
        if sample_key:
            self.samples = Labels.of(data, sample_key)
        if batch_key is not None and batch_key not in (sample_key, *covariates):
            if obs_column(data, batch_key).nunique() < MAX_CATEGORIES:
                self.batch = Covariate.of(data, batch_key, as_categories=True)
            else:
                message = (
                    f"obs[{batch_key!r}] has {MAX_CATEGORIES:,} batches or more, and is not adjusted for."
                )
                warnings.warn(message, stacklevel=5)

    def _along(self, doses: np.ndarray) -> None:
        """Become the design of a trend."""
        self.doses, self.tested = doses, [0]
        codes, samples = self.groups.codes, self.sample_codes
        if pd.Series(codes)[samples >= 0].groupby(samples[samples >= 0]).nunique().max() <= _MAX_STEPS:
            return
        if self.is_smooth:
            # Each branch has steps of its own, as many as its samples' cells can fill.
            steps, is_used = np.full(len(codes), -1), self.is_used
            levels = np.zeros_like(codes) if self.levels is None else self.levels.codes
            for level in np.unique(levels[is_used]):
                own = is_used & (levels == level)
                size = np.median(np.unique(samples[own], return_counts=True)[1])
                steps[own] = _steps(doses[own], int(np.clip(size // (2 * MIN_CELLS), _MIN_STEPS, _MAX_STEPS)))
        else:
            steps = np.where(codes < 0, -1, _steps(doses, _MAX_STEPS))
        self.groups = Labels(self.groups.key, steps, list(range(steps.max() + 1)))

    @classmethod
    def of_one(cls, data: Data, groupby: str, group1: Any, group2: Any) -> Self:
        """The cells of a single comparison, with no samples."""
        design = cls._of_groups(Labels.of(data, groupby), [group1], group2)
        if len(design.tested) > 1:
            raise ValueError(f"group1 is {group1!r}: name one group.")
        return design

    @property
    def formula(self) -> Formula:
        return Formula(
            tested=self.groups.key,
            samples=None if self.samples is None else self.samples.key,
            covariates=tuple(each.key for each in self.covariates),
            linear=tuple(each.key for each in self.covariates if each.is_linear),
            batch=None if self.batch is None else self.batch.key,
            is_trend=self.doses is not None,
            is_smooth=self.is_smooth,
        )

    @property
    def adjustments(self) -> list[Covariate]:
        """The covariates, and then the batch."""
        return self.covariates + ([] if self.batch is None else [self.batch])

    def by_samples(self) -> Self:
        """The same design, which must have samples."""
        if self.samples is None:
            error = ValueError(
                "This needs samples: pass sample_key, the obs column of the donors or the like."
            )
            raise with_flag(error, "pass --sample-key KEY")
        return self

    def sampled(self, modalities: np.ndarray) -> Self:
        """The same design, which reads of each stratum only as many cells as its mean needs.

        Cells with different codes in `modalities` are sampled apart, so that a rare modality keeps enough.
        """
        codes, n_strata = np.full(len(modalities), -1), 0
        for _, strata in self.strata():
            codes[strata.positions], n_strata = n_strata + strata.of_cell, n_strata + len(strata.group)
        is_used = codes >= 0
        codes[is_used] += n_strata * modalities[is_used]
        size = _N_FOR_MARKERS if self.is_against_rest else _N_READ
        read_as = stand_ins(codes, size, _N_OF_STRATUM if self.samples is None else _N_OF_SAMPLE)
        is_whole = (read_as[is_used] == np.flatnonzero(is_used)).all()
        return self if is_whole else replace(self, read_as=read_as)

    def placed(self, places: np.ndarray, n_cells: int) -> Self:
        """The design for more cells, among which these have the given places, and the others no label."""

        def spread(values: np.ndarray, fill: int = -1) -> np.ndarray:
            result = np.full(n_cells, fill, dtype=values.dtype)
            result[places] = values
            return result

        def labels(column: Any) -> Any:
            return column and column._replace(codes=spread(column.codes))

        def covariate(column: Any) -> Any:
            return column and labels(column)._replace(values=spread(column.values))

        return replace(
            self,
            groups=labels(self.groups),
            samples=labels(self.samples),
            levels=labels(self.levels),
            covariates=list(map(covariate, self.covariates)),
            batch=covariate(self.batch),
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

    @property
    def _is_compared(self) -> np.ndarray:
        if self.reference is None:
            return self.groups.codes >= 0
        return np.isin(self.groups.codes, [*self.tested, self.reference])

    @property
    def is_used(self) -> np.ndarray:
        """Which cells take part: those of the compared groups that have every label."""
        columns = filter(None, [self.samples, self.levels, *self.adjustments])
        return np.logical_and.reduce([self._is_compared, *(column.codes >= 0 for column in columns)])

    def strata(self) -> Iterator[tuple[Any, Strata]]:
        """The labelled cells of each level that has any; the level is `None` where there are no levels.

        Where cells are the replicates, batches take the place of samples.
        """
        used = self.is_used
        samples = self.batch.codes if self.samples is None and self.batch is not None else self.sample_codes
        n_samples = max(samples.max(), 0) + 1
        for code, level in enumerate([None] if self.levels is None else self.levels.values):
            positions = np.flatnonzero(used if self.levels is None else used & (self.levels.codes == code))
            if len(positions):
                pairs = self.groups.codes[positions] * n_samples + samples[positions]
                pairs, of_cell = np.unique(pairs, return_inverse=True)
                yield level, Strata(positions, of_cell, *np.divmod(pairs, n_samples))

    @property
    def min_cells(self) -> int:
        """In a stratum. If cells are the replicates, it only needs a variance."""
        return 2 if self.samples is None and self.doses is None else MIN_CELLS

    def is_enough(self, sizes: np.ndarray) -> bool:
        """Whether a side with strata of these sizes can be tested."""
        large = sizes[sizes >= self.min_cells]
        return bool(large.sum() >= MIN_CELLS if self.samples is None else len(large) >= _MIN_SAMPLES)

    def side_names(self, group: object) -> tuple[str, str]:
        """The name of a group, and of what it is compared with."""
        others = [name for name in self.groups.values if label(name) != label(group)]
        reference = "rest" if len(others) > 1 else others[0]
        return label(group), label(
            reference if self.reference is None else self.groups.values[self.reference]
        )

    def describe(self, group: int | None) -> str:
        return "the rest" if group is None else repr(self.groups.values[group])

    def _large_groups(self) -> list[int]:
        cells = pd.DataFrame({"group": self.groups.codes, "sample": self.sample_codes})
        sizes = cells[(cells >= 0).all(axis=1)].value_counts()
        n_samples = (sizes >= MIN_CELLS).groupby("group").sum()
        return n_samples.index[n_samples >= (1 if self.samples is None else _MIN_SAMPLES)].tolist()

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
        fix = " To rank on cells instead, pass sample_key=False." * (self.samples is not None)
        return f"{start} Each side needs {need}. Groups that are large enough: {listed(valid)}.{fix}"
