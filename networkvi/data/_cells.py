"""A user's data, aligned by name to a model's layout. Every method reads its cells through here."""

import warnings
from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

from networkvi._jit import kernel
from networkvi._modalities import record
from networkvi.data._align import align, tables_for, warn_of_modalities
from networkvi.data._layout import Layout
from networkvi.data._matrix import Matrix
from networkvi.data._minibatch import Measured, Minibatch
from networkvi.data._obs import categorical, continuous, has_column, obs_column, obs_frame, rows_of
from networkvi.data._tables import Data
from networkvi.nn import SparseRows


class Cells:
    """The counts and covariates of an AnnData or MuData, which is left unchanged."""

    def __init__(self, data: Data, layout: Layout, *, quiet: bool = False) -> None:
        self.data, self.layout = data, layout
        self.matrices: dict[str, Matrix] = {}
        for modality, table in (tables := tables_for(data, layout)).items():
            names = layout.features[modality]
            features = align(table, layout, modality, quiet)
            fractions = layout.setup.allow_fractions
            matrix = Matrix(table, rows_of(data, table.mod), features, names, allow_fractions=fractions)
            if matrix.present.any():
                self.matrices[modality] = matrix
        if not self.matrices:
            raise ValueError(f"The data hold none of the model's modalities ({', '.join(layout.features)}).")
        if not quiet:
            warn_of_modalities(tables, layout)
        self.unknown: dict[str, str] = {}
        """For each covariate that the model cannot use, the reason."""
        self.codes, self.values = self._covariates()

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def on_disk(self) -> bool:
        return any(matrix.on_disk for matrix in self.matrices.values())

    def take(self, positions: np.ndarray) -> Self:
        """These cells alone, numbered from 0, and in memory if they fit. `data` and `obs` stay whole."""
        part = copy(self)
        part.matrices = {name: matrix.take(positions) for name, matrix in self.matrices.items()}
        part.codes, part.values = self.codes[positions], self.values[positions]
        return part

    def hold(self, positions: np.ndarray) -> Self:
        """The same data, to read only these cells from, many times.

        From disk, each read of a scattered sample would pass over most of the file.
        """
        held = copy(self)
        held.matrices = {
            name: matrix.hold(positions) if matrix.on_disk else matrix
            for name, matrix in self.matrices.items()
        }
        return held

    @cached_property
    def obs(self) -> pd.DataFrame:
        """A copy of `obs`, with the columns of a MuData's modalities."""
        return obs_frame(self.data)

    def column(self, key: str) -> pd.Series:
        """An `obs` column, or an error that names the nearest."""
        return obs_column(self.data, key)

    def positions(self, indices: Any = None) -> np.ndarray:
        """The positions of cells given by position, boolean mask or name; all for `None`."""
        if indices is None:
            return np.arange(len(self))
        chosen = np.atleast_1d(np.asarray(indices)).ravel()
        if chosen.dtype == bool:
            if len(chosen) != len(self):
                raise ValueError(f"The mask has {len(chosen):,} entries for {len(self):,} cells.")
            chosen = np.flatnonzero(chosen)
        if not len(chosen):
            raise ValueError("indices selects no cell.")
        if chosen.dtype.kind in "OUT":
            found = self.data.obs_names.get_indexer_for(chosen)
            if (found < 0).any():
                raise ValueError(f"There is no cell {chosen[~np.isin(chosen, self.data.obs_names)][0]!r}.")
            return found
        if chosen.dtype.kind not in "iu" or chosen.min() < -len(self) or chosen.max() >= len(self):
            raise ValueError(f"indices must be whole numbers below {len(self):,}, names or a boolean mask.")
        return chosen.astype(np.int64) % len(self)

    def require_covariates(self) -> None:
        """Refuse covariates that the model does not know, as training must."""
        for reason in self.unknown.values():
            raise ValueError(reason)

    def warn_of_covariates(self) -> None:
        """Say which covariates the model does not know, and so takes as the reference's average."""
        for reason in self.unknown.values():
            warnings.warn(f"{reason} For now they count as the reference's average.", stacklevel=4)

    def read(self, cells: np.ndarray) -> Minibatch:
        """These cells as one minibatch."""
        blocks = {name: self.counts(name, cells) for name in self.matrices}
        has = self.measured({name: np.diff(block.indptr) for name, block in blocks.items()}, cells)
        measured = {}
        for name, block in blocks.items():
            where = np.flatnonzero(has[name])
            if len(where):
                indptr = np.append(block.indptr[where], block.nnz)
                index = (torch.from_numpy(part.astype(np.int64)) for part in (indptr, block.indices))
                rows = SparseRows(*index, torch.from_numpy(block.data), block.shape[1])  # type: ignore[call-arg, arg-type]
                mask = self.mask(name, cells[where])
                measured[name] = Measured(
                    rows,
                    None if len(where) == len(cells) else torch.from_numpy(where),
                    None if mask is None else torch.from_numpy(mask),
                )
        return Minibatch(measured, torch.from_numpy(self.codes[cells]), torch.from_numpy(self.values[cells]))

    def measured(self, sizes: dict[str, np.ndarray], cells: np.ndarray) -> dict[str, np.ndarray]:
        """Which cells have each modality, given their stored counts. An empty row counts only if all are."""
        is_empty = ~np.logical_or.reduce(list(sizes.values()))
        return {
            name: (n > 0) | (is_empty & (self.matrices[name].rows[cells] >= 0)) for name, n in sizes.items()
        }

    def counts(self, modality: str, cells: np.ndarray) -> sp.csr_matrix:
        """Cells × the model's features; zero wherever a cell or feature was not measured."""
        shape = (len(cells), len(self.layout.features[modality]))
        if (matrix := self.matrices.get(modality)) is None:
            return sp.csr_matrix(shape, dtype=np.float32)
        has_row = matrix.rows[cells] >= 0
        block = matrix.read(cells[has_row])
        if not has_row.all():
            block = sp.csr_matrix(
                (block.data, block.indices, block.indptr[np.r_[0, has_row.cumsum()]]), shape
            )
        if modality in self._panels:
            batch = np.repeat(self.codes[cells, 0], np.diff(block.indptr))
            block.data *= self._panels[modality][batch, block.indices]
            block.eliminate_zeros()
        return block

    def has(self, modality: str, cells: np.ndarray) -> np.ndarray:
        """Whether each of these cells has a count of the modality."""
        blocks = np.array_split(cells, 1 + len(cells) // 4096)
        return np.concatenate([self.counts(modality, block).getnnz(1) > 0 for block in blocks])

    def mask(self, modality: str, cells: np.ndarray) -> np.ndarray | None:
        """Which features were measured, with one row for all cells or one for each; `None` for all."""
        masks = self.masks(modality)
        return masks if masks is None or len(masks) == 1 else masks[self.codes[cells, 0]]

    def masks(self, modality: str) -> np.ndarray | None:
        """The same, with one row for all batches or one for each."""
        present = self.matrices[modality].present
        if modality in self._panels:
            return self._panels[modality] & present
        return None if present.all() else present[None]

    def sharing(self, modality: str, cells: np.ndarray) -> tuple[Self, list[str]]:
        """The data with only the features that all of these cells measured, and the names of the others."""
        if modality not in self._panels or modality not in self.matrices:
            return self, []
        panels = self._panels[modality]
        own = panels[np.unique(self.codes[cells[self.matrices[modality].rows[cells] >= 0], 0])]
        shared = copy(self)
        vars(shared)["_panels"] = self._panels | {modality: panels & own.all(0)}
        return shared, np.array(self.layout.features[modality])[own.any(0) & ~own.all(0)].tolist()

    @cached_property
    def _panels(self) -> dict[str, np.ndarray]:
        """Batches × features for each modality that some batch measured in part; the last row is full."""
        lacking = [self.layout.off_panel.get(batch, []) for batch in self.layout.categories[0]]
        return {
            modality: np.stack([~pd.Index(features).isin(names) for names in [*lacking, []]])
            for modality, features in self.layout.features.items()
            if self.layout.off_panel and record(modality).has_panels
        }

    def _covariates(self) -> tuple[np.ndarray, np.ndarray]:
        """Codes and standardised values. An unknown category has the code after the last."""
        layout, setup = self.layout, self.layout.setup
        codes = np.tile([len(names) for names in layout.categories], (self.data.n_obs, 1))
        values = np.zeros((self.data.n_obs, len(layout.moments)), dtype=np.float32)
        for key in (*layout.categorical_keys, *setup.continuous_keys):
            if key is not None and not has_column(self.data, key):
                self.unknown[key] = f"The cells have no obs[{key!r}], which the model corrects for: add it."
        for column, key in enumerate(layout.categorical_keys):
            if key not in self.unknown:
                found, names = categorical(self.data, key, setup.key_mods.get(key or ""))
                place = pd.Index(layout.categories[column]).get_indexer(names)
                codes[:, column] = np.where(place[found] < 0, codes[:, column], place[found])
                if (place < 0).any():
                    self.unknown[str(key)] = (
                        f"obs[{key!r}] has categories that the model has not seen, such as "
                        f"{names[place.argmin()]!r}: map these cells with NETWORKVI.load_query_data."
                    )
        for column, (key, (mean, sd)) in enumerate(zip(setup.continuous_keys, layout.moments, strict=True)):
            if key not in self.unknown:
                values[:, column] = (continuous(self.data, key, setup.key_mods.get(key)) - mean) / sd
        return codes, values


class ThinnedCells(Cells):
    """Keeps each count with the chance that `keep` gives for its modality: one for all cells, or one each.

    A cell's own counts seed its draws, so they do not depend on the order of cells or on the minibatch.
    """

    def __init__(self, cells: Cells, keep: Mapping[str, np.ndarray]) -> None:
        vars(self).update(vars(cells))
        self._whole, self._keep = cells, keep

    def counts(self, modality: str, cells: np.ndarray) -> sp.csr_matrix:
        block = self._whole.counts(modality, cells)
        if modality in self._keep:
            keep = np.broadcast_to(self._keep[modality], len(self))[cells]
            block.data = _thin(block.indptr, block.indices, block.data, keep)
            block.eliminate_zeros()
        return block


@kernel
def _thin(indptr: np.ndarray, feature: np.ndarray, counts: np.ndarray, keep: np.ndarray) -> np.ndarray:
    kept = counts.copy()
    for cell in range(len(keep)):
        start, stop = indptr[cell], indptr[cell + 1]
        if keep[cell] >= 1 or start == stop:
            continue
        seed, total, n_kept = 0, 0.0, 0.0  # Plain loops compile quickly.
        for at in range(start, stop):
            seed = (seed * 48271 + feature[at] * 31 + int(counts[at])) % 2147483647
            total += counts[at]
        np.random.seed(seed)
        for at in range(start, stop):
            whole = int(counts[at])
            kept[at] = np.random.binomial(whole, keep[cell])
            if counts[at] > whole and np.random.random() < keep[cell]:
                kept[at] += counts[at] - whole
            n_kept += kept[at]
        if not n_kept:
            # An empty cell would count as not measured, so one count stays.
            at, drawn = start, np.random.random() * total
            while at < stop - 1 and drawn > counts[at]:
                at, drawn = at + 1, drawn - counts[at]
            kept[at] = min(counts[at], 1)
    return kept
