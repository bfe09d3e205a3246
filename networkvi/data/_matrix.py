"""Matrices in memory or on disk: reading checked counts from them, and the room that they take."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property
from shlex import quote
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData
from anndata.abc import CSRDataset
from mudata import MuData

from networkvi._memory import available_bytes, check_fits
from networkvi._messages import with_flag
from networkvi.data._tables import Table, layers_of, owner_name

_MAX_GAP = 32  # On disk, reading through a gap of this many rows is cheaper than a new request.
_MAX_RUN = 2048
_MAX_HELD = 2**29  # Bytes of counts.
_MAX_COUNT = 1e12  # Past this, single precision overflows in the likelihoods.
_PARTS = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns")
_HEADER = 2**13
_CHUNK = 2**20  # An array is padded to whole chunks, of at most this size.


class Matrix:
    """A table's counts, with rows in the order of the cells and columns in the order of the model's features.

    `rows` gives each cell's row, and `features` the position of each of the table's columns; -1 means none.
    Every read is checked, so counts that are normalised after set-up cannot pass unnoticed.
    """

    def __init__(
        self, table: Table, rows: np.ndarray, features: np.ndarray, names: list[str], *, allow_fractions: bool
    ) -> None:
        self.table, self.rows, self.names, self.allow_fractions = table, rows, names, allow_fractions
        self.source = _by_rows(table)
        self.on_disk = not (sp.issparse(self.source) or isinstance(self.source, np.ndarray))
        self.place = np.full(self.source.shape[1], -1, dtype=np.int32)
        self.place[table.columns] = features
        if table.twins is not None:
            self.place[table.twins] = features
        self.present = np.zeros(len(names), dtype=bool)
        self.present[features[features >= 0]] = True
        self._in_place = np.array_equal(self.place, np.arange(len(names)))

    def read(self, cells: np.ndarray) -> sp.csr_matrix:
        """These cells' counts in float32, sorted, with no stored zero. Each cell must have a row."""
        rows = self.rows[cells]
        if not len(rows):
            return sp.csr_matrix((0, len(self.names)), dtype=np.float32)
        counts = self._from_disk(rows) if self.on_disk else self._placed(self.source[rows])
        counts.sum_duplicates()
        self._check(counts, rows)
        counts.eliminate_zeros()
        return counts

    def take(self, cells: np.ndarray) -> Self:
        """The matrix of these cells alone, in memory if they take little of it."""
        part, blocks, n_bytes = copy(self), [], 0
        part.rows, present = self.rows[cells], cells[self.rows[cells] >= 0]
        parts = np.array_split(present, 1 + len(present) // _MAX_RUN)
        for block in parts:
            blocks.append(self.read(block))
            n_bytes += 8 * blocks[-1].nnz
            # Judged by the cells so far, so that little is read in vain.
            if n_bytes * len(parts) / len(blocks) > min(_MAX_HELD, available_bytes() / 4):
                return part
        part.rows = np.where(part.rows < 0, -1, np.cumsum(part.rows >= 0) - 1)
        vars(part).update(source=sp.vstack(blocks, format="csr"), on_disk=False, _in_place=True)
        return part

    def hold(self, cells: np.ndarray) -> Self:
        """:meth:`take`, but each cell keeps its position, and the others have no row."""
        part = self.take(cells)
        rows, part.rows = part.rows, np.full_like(self.rows, -1)
        part.rows[cells] = rows
        return part

    def _from_disk(self, rows: np.ndarray) -> sp.csr_matrix:
        wanted, order = np.unique(rows, return_inverse=True)
        breaks = np.flatnonzero((np.diff(wanted) > _MAX_GAP) | (np.diff(wanted // _MAX_RUN) > 0)) + 1
        bounds = ((int(run[0]), int(run[-1]) + 1) for run in np.split(wanted, breaks))
        # Only the wanted rows are placed and checked.
        runs = [
            self._placed(block if block.shape[0] == len(run) else self._picked(block, run - run[0]))
            for run, block in zip(np.split(wanted, breaks), self._slices(bounds), strict=True)
        ]
        counts = runs[0] if len(runs) == 1 else sp.vstack(runs, format="csr")
        return counts if np.array_equal(wanted, rows) else counts[order]

    def _picked(self, block: Any, rows: np.ndarray) -> Any:
        check_structure(block, self.table.where, indices=False)
        return block[rows]

    def _slices(self, bounds: Iterable[tuple[int, int]]) -> Iterator[Any]:
        if not isinstance(self.source, CSRDataset):
            yield from (self.source[start:stop] for start, stop in bounds)
            return
        # anndata takes milliseconds for each slice, which is minutes for a scattered sample of an atlas.
        data, indices = self.source.group["data"], self.source.group["indices"]
        for start, stop in bounds:
            indptr, block = self._indptr[start : stop + 1], sp.csr_matrix((stop - start, len(self.place)))
            entries = slice(int(indptr[0]), int(indptr[-1]))
            block.data, block.indices, block.indptr = data[entries], indices[entries], indptr - indptr[0]
            yield block

    @cached_property
    def _indptr(self) -> np.ndarray:
        return self.source.group["indptr"][:].astype(np.int64)

    def _placed(self, block: Any) -> sp.csr_matrix:
        counts = _as_csr(block, self.table.where)
        if self._in_place:
            return counts
        place = self.place[counts.indices]
        kept = np.flatnonzero(place >= 0)
        parts = (counts.data[kept], place[kept], np.searchsorted(kept, counts.indptr))
        return sp.csr_matrix(parts, shape=(counts.shape[0], len(self.names)))

    def _check(self, counts: sp.csr_matrix, rows: np.ndarray) -> None:
        values = counts.data
        good = (values >= 0) & (values < _MAX_COUNT)
        if not self.allow_fractions:
            good &= values == np.rint(values)
        if good.all():
            return
        entry = int(good.argmin())
        cell = self.table.owner.obs_names[rows[np.searchsorted(counts.indptr, entry, side="right") - 1]]
        feature, value = self.names[counts.indices[entry]], values[entry]
        fix, flag = _remedy(self.table, value)
        cause = f"{self.table.where} is not raw counts (cell {cell!r}, feature {feature!r} is {value:.4g})."
        raise with_flag(ValueError(f"{cause} {fix}"), flag)


def check_structure(matrix: Any, where: str, *, indices: bool = True) -> None:
    """Refuse a sparse matrix that points outside itself. scipy does not look, and would crash."""
    if not sp.issparse(matrix) or matrix.format not in ("csr", "csc"):
        return
    indptr, width = matrix.indptr, matrix.shape[matrix.format == "csr"]
    is_sound = indptr[0] == 0 and (indptr[1:] >= indptr[:-1]).all() and indptr[-1] <= len(matrix.indices)
    if is_sound and indices and len(used := matrix.indices[: indptr[-1]]):
        is_sound = used.min() >= 0 and used.max() < width
    if not is_sound:
        raise ValueError(
            f"{where} is damaged: its sparse indices point outside the matrix. Export it again; indices from "
            "R start at 1, and must start at 0."
        )


def _by_rows(table: Table) -> Any:
    matrix = table.matrix
    if isinstance(matrix, pd.DataFrame):
        return matrix.to_numpy()
    if not sp.issparse(matrix) and getattr(matrix, "format", None) == "csc":
        fix = "Cells cannot be streamed from CSC: save the counts as CSR."
        check_fits(24 * matrix.group["data"].shape[0], f"Loading {table.where}", fix)
        matrix = matrix.to_memory()
    if sp.issparse(matrix):
        # The indices of rows are checked as they are read.
        check_structure(matrix, table.where, indices=matrix.format != "csr")
        return matrix if matrix.format == "csr" else matrix.tocsr()
    return matrix


def _as_csr(block: Any, where: str) -> sp.csr_matrix:
    block = block.compute() if hasattr(block, "compute") else block
    check_structure(block, where)
    if not sp.issparse(block):
        return sp.csr_matrix(np.asarray(block, dtype=np.float32))
    block = block.tocsr()
    return sp.csr_matrix((np.asarray(block.data, np.float32), block.indices, block.indptr), block.shape)


def _sample(matrix: Any) -> sp.csr_matrix:
    check_structure(matrix, "The matrix")
    return _as_csr((matrix.tocsr() if sp.issparse(matrix) else matrix)[:200], "The matrix")


def holds_counts(matrix: Any) -> bool:
    """Whether a matrix starts with whole numbers that are not negative."""
    values = np.empty(0) if matrix is None else _sample(matrix).data
    return bool(
        len(values) and np.isfinite(values).all() and values.min() >= 0 and (values == np.rint(values)).all()
    )


def _is_normalised(matrix: Any) -> bool:
    """Whether cells have one total, or hold the logarithms of multiples of their least value."""
    rows = [row.data[row.data > 0].astype(np.float64) for row in _sample(matrix)]
    if not (rows := [row for row in rows if len(np.unique(row)) > 2]):
        return False
    with np.errstate(all="ignore"):
        multiples = ([(base**row - 1) / (base ** row.min() - 1) for row in rows] for base in (np.e, 2, 10))
        shares = [
            np.mean([np.abs(each - np.rint(each)).max() < 0.02 for each in cells]) for cells in multiples
        ]
    return max(shares) > 0.5 or (
        len(rows) > 1 and np.allclose([row.sum() for row in rows], rows[0].sum(), 1e-3)
    )


def _remedy(table: Table, value: float) -> tuple[str, str]:
    """What to do about a value that is no count, in Python and on the command line."""
    if not np.isfinite(value) or value >= _MAX_COUNT:
        return "Remove that cell or feature, or set the value to its count.", ""
    adata, owner = table.owner, owner_name(table.mod)
    if table.in_var:
        for name, layer in layers_of(adata).items():
            if name != table.layer and holds_counts(layer):
                argument = "layer=" if table.mod is None else "its rna_layer, protein_layer or atac_layer as "
                return f"{owner}.layers[{name!r}] is: pass {argument}{name!r}.", f"pass --layer {quote(name)}"
        if not table.in_raw and adata.raw is not None and holds_counts(adata.raw.X):
            return f"{owner}.raw is: pass use_raw=True.", "pass --use-raw"
    if value < 0 or _is_normalised(table.matrix):
        return "The values are normalised: pass the counts from before that step.", ""
    fix = "Pass the counts before normalisation; or allow_fractions=True, if ambient RNA was removed."
    return fix, "--allow-fractions accepts corrected counts"


def stored_bytes(value: Any) -> int:
    """A little more than it takes to write `value` uncompressed. What lies on disk is not counted."""
    if isinstance(value, MuData):
        parts = [getattr(value, name) for name in (*_PARTS, "mod", "obsmap", "varmap")]
    elif isinstance(value, AnnData):
        parts = [getattr(value, name) for name in (*_PARTS, "X")] + [layers_of(value)]
        parts += [] if (raw := value.raw) is None else [raw.X, raw.var, raw.varm]
    elif isinstance(value, Mapping):
        parts = list(value.values())
    elif sp.issparse(value):
        parts = [getattr(value, name, None) for name in ("data", "indices", "indptr")]
    elif isinstance(value, pd.DataFrame):
        return int(value.memory_usage(deep=True).sum()) + 2 * _HEADER * (value.shape[1] + 1)
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return value.nbytes + min(value.nbytes, _CHUNK) + _HEADER
    else:
        return _HEADER + (64 * value.size if isinstance(value, np.ndarray) else 0)
    return _HEADER + sum(map(stored_bytes, parts))
