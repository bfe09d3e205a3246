"""Each sample's profile: its mean of every program in every cell type, its covariates and its own columns."""

import warnings
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from networkvi._messages import listed
from networkvi.data import Data, Labels, ThinnedCells, label, obs_column, obs_frame, one_hot, stand_ins
from networkvi.tl._columns import MIN_CELLS, Covariate
from networkvi.tl._depth import depths
from networkvi.tl._programs import ProgramScores

ALL_CELLS = "all cells"
_N_READ = 50_000
_N_OF_TYPE = 500  # In one sample. Their mean has an error under 0.05 SD.
_MIN_KEPT = 0.25  # Of the median sample's counts, so that one failed library does not cost all the others.


class Profiles(NamedTuple):
    """Arrays of samples × types, and × programs. With too few cells, `n_cells` is still counted."""

    samples: pd.Index
    types: pd.Index
    of_cell: np.ndarray
    """Each cell's sample, or -1."""
    n_cells: np.ndarray
    n_read: np.ndarray
    means: np.ndarray
    covariance: np.ndarray
    """Types × programs × programs, between the cells of one sample."""
    depth: np.ndarray
    """The library size that each type was read at."""

    @classmethod
    def of(
        cls,
        scores: ProgramScores,
        sample_key: str,
        within: str | None,
        is_used: np.ndarray,
        depth: pd.Series | None = None,
        *,
        is_sampled: bool = False,
    ) -> Self:
        """With `depth`, of the types in its index; else of all, each at its shallowest sample's."""
        data, (modality,) = scores.cells.data, scores.modalities
        kinds = (
            Labels("", np.zeros(data.n_obs, int), [ALL_CELLS]) if within is None else Labels.of(data, within)
        )
        names = pd.Index([label(value) for value in kinds.values])
        types = names if depth is None else depth.index
        if len(others := names.difference(types)):
            warnings.warn(
                f"Left out the types that the reference lacks: {listed(list(others))}.", stacklevel=4
            )
        kind = np.append(types.get_indexer(names), -1)[kinds.codes]
        samples = Labels.of(data, sample_key)
        strata = np.where(is_used & (kind >= 0) & (samples.codes >= 0), samples.codes * len(types) + kind, -1)
        read_as = np.where(strata < 0, -1, np.arange(len(strata)))
        if is_sampled:
            read_as = stand_ins(strata, _N_READ, _N_OF_TYPE)
        read = np.unique(read_as[strata >= 0])
        cells = scores.cells.hold(read)
        totals = depths(cells, [modality], read_as)[modality]
        sample = np.where(totals > 0, samples.codes, -1)

        shape, positions = (len(samples.values), len(types)), read[totals[read] > 0]
        stratum = strata[positions]
        pool = one_hot(stratum, shape[0] * shape[1]).T.tocsr()
        n_cells, n_read = np.bincount(strata[totals > 0], minlength=pool.shape[0]), pool.getnnz(1)
        own_depth = pool @ totals[positions] / n_read.clip(min=1)
        if depth is None:
            table = pd.DataFrame(np.where(n_cells >= MIN_CELLS, own_depth, np.nan).reshape(shape))
            depth = np.maximum(table.quantile(0), _MIN_KEPT * table.quantile(0.5)).fillna(np.inf)
        keep = np.ones(data.n_obs)
        keep[positions] = (depth.to_numpy()[kind[positions]] / own_depth[stratum]).clip(max=1)

        values = np.zeros((len(positions), scores.n_scores), dtype=np.float32)
        for rows, chunk, _ in scores.read(ThinnedCells(cells, {modality: keep}), positions):
            values[rows] = chunk
        means = pool.astype(np.float32) @ values / n_read.clip(min=1)[:, None]
        values -= means.astype(np.float32)[stratum]
        df = (n_read.reshape(shape) - 1).clip(min=0).sum(0).clip(min=1)
        by_type = (values[kind[positions] == at] for at in range(len(types)))
        covariance = np.stack([each.T @ each for each in by_type]) / df[:, None, None]
        index = pd.Index([label(value) for value in samples.values], dtype=str)
        sizes, means = (n_cells.reshape(shape), n_read.reshape(shape)), means.reshape(*shape, -1)
        return cls(index, types, sample, *sizes, means, covariance, depth.to_numpy())

    @property
    def seen(self) -> np.ndarray:
        """Samples × types: whether there are enough cells for a mean."""
        return self.n_cells >= MIN_CELLS

    def of_types(self, kept: np.ndarray) -> Self:
        """These types, and the samples that have one of them."""
        has = self.seen[:, kept].any(1)
        if not has.all():
            message = f"Left out the samples with under {MIN_CELLS} cells of every type"
            warnings.warn(f"{message}: {listed(list(self.samples[~has]))}.", stacklevel=4)
        return self._replace(
            samples=self.samples[has],
            types=self.types[kept],
            of_cell=np.append(np.where(has, has.cumsum() - 1, -1), -1)[self.of_cell],
            n_cells=self.n_cells[has][:, kept],
            n_read=self.n_read[has][:, kept],
            means=self.means[has][:, kept],
            covariance=self.covariance[kept],
            depth=self.depth[kept],
        )

    def columns(self, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Samples × (types, programs) in units of `sd`; and their sampling variance, infinite if missing."""
        noise = np.where(self.seen, 1 / self.n_read.clip(min=1), np.inf)
        return (self.means / sd).reshape(len(noise), -1), noise.repeat(self.means.shape[2], axis=1)

    def covariates(self, data: Data, covariates: list[Covariate]) -> pd.DataFrame:
        """Each sample's mean of the numbers, and its share of each category, by key and category."""
        positions, columns = np.flatnonzero(self.of_cell >= 0), {}
        sample = self.of_cell[positions]
        for each in covariates:
            values = obs_column(data, each.key).iloc[positions].to_numpy()
            if each.is_linear:
                columns[each.key, ""] = np.bincount(sample, values.astype(float))
            else:
                for name, counts in pd.crosstab(sample, values).items():
                    columns[each.key, label(name)] = counts.to_numpy()
        index = pd.MultiIndex.from_tuples(list(columns), names=["key", "category"])
        table = pd.DataFrame(np.reshape(list(columns.values()), (len(index), len(self.samples))), index)
        return table.T.div(np.bincount(sample), axis=0)

    def obs(self, data: Data) -> pd.DataFrame:
        """The columns of `obs` that have one value in each sample, and the number of its cells."""
        used = self.of_cell >= 0
        obs = obs_frame(data)
        # A MuData repeats a column for each modality, as in "rna:donor".
        copies = [key for key in obs if str(key).partition(":")[2] in obs]
        cells = obs.drop(columns=copies)[used].groupby(self.of_cell[used])
        is_constant = (cells.nunique().max() == 1).to_numpy()
        table = cells.first().loc[:, is_constant].set_axis(self.samples).infer_objects()
        for key in table.select_dtypes(exclude=["number", "bool"]):
            table[key] = table[key].astype("category").cat.remove_unused_categories()
        return table.assign(n_cells=cells.size().to_numpy())
