"""Counts in a text table."""

from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from anndata import AnnData

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".txt": r"\s+", ".data": r"\s+"}  # as in scanpy
_ROWS_AT_ONCE = 500


def is_table(path: Path) -> bool:
    return _suffix(path) in _SEPARATORS


def read_table(path: Path) -> AnnData:
    """A table with names in its first row and first column. It is never held dense."""
    layout = "It needs one row of names, then rows of a name and numbers"
    layout += ", separated by commas in a .csv file, tabs in .tsv, and spaces or tabs in .txt."
    blocks, names = [], list[str]()
    try:
        options = {"index_col": 0, "converters": {0: str}, "keep_default_na": False, "na_values": [""]}
        with pd.read_csv(path, sep=_SEPARATORS[_suffix(path)], chunksize=_ROWS_AT_ONCE, **options) as chunks:
            for chunk in chunks:
                chunk = chunk[(chunk.index.fillna("") != "") | chunk.notna().any(axis=1)]
                blocks.append(sp.csr_matrix(chunk.to_numpy(np.float32)))
                names += [str(name).strip() for name in chunk.index]
    except ValueError as error:
        raise ValueError(f"{path} is not a table of counts ({error}). {layout}") from None
    if not names or chunk.shape[1] < 2:
        raise ValueError(f"{path} has no counts. {layout}")
    if len(set(names)) < len(names) and all(name.replace(".", "").isdecimal() for name in names):
        raise ValueError(f"{path} has counts in its first column. {layout}")
    var = pd.DataFrame(index=[str(name).strip() for name in chunk.columns])
    counts = sp.vstack(blocks, format="csr")
    if np.isnan(counts[:, -1].toarray()).all():  # Each line ends in a separator.
        counts, var = counts[:, :-1], var[:-1]
    for last, matrix in ((names[-1], counts), (var.index[-1], counts.T.tocsr())):
        if (
            min(matrix.shape) > 2
            and matrix[-1].nnz > 1
            and np.array_equal(matrix[:-1].sum(0), matrix[-1].toarray())
        ):
            raise ValueError(f"In {path}, {last!r} is the total of the others: remove it.")
    return AnnData(counts, pd.DataFrame(index=names), var)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz").removesuffix(".bz2")).suffix
