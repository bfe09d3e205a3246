"""Cell Ranger's outputs."""

import re
import tarfile
import tempfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

import h5py
import pandas as pd
import scipy.io
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData

from networkvi._messages import listed
from networkvi._modalities import modality_named
from networkvi.data import Data

_MAX_COLUMNS = 12  # Rows of one features.tsv may differ in length.
_PARTS = {
    "matrix.mtx": r"matrix\.mtx",
    "barcodes.tsv": r"barcodes\.tsv",
    "features.tsv": r"(features|genes)\.tsv|peaks\.bed",
}


def is_tenx(file: h5py.File) -> bool:
    return any(
        isinstance(group, h5py.Group) and {"barcodes", "indptr"} <= set(group) for group in file.values()
    )


def read_h5(path: Path) -> Data:
    """A feature-barcode matrix of any version."""
    import scanpy

    with h5py.File(path) as file:
        genomes = [None] if "matrix" in file else list(file)
    # Before version 3, each genome has a matrix of its own.
    parts = [scanpy.read_10x_h5(path, genome=genome, gex_only=False) for genome in genomes]
    counts = sp.hstack([part.X for part in parts], format="csr")
    return _by_type(AnnData(counts, parts[0].obs, pd.concat([part.var for part in parts])))


def read_folder(folder: Path) -> Data:
    """An mtx folder, gzipped or not. The files' names may have a prefix, as GEO gives them."""
    return _read_mtx(*(folder / name for name in _find((path.name for path in folder.iterdir()), folder)))


def read_archive(path: Path) -> Data:
    """An mtx folder in a tar archive."""
    with tarfile.open(path) as archive, tempfile.TemporaryDirectory(prefix="networkvi-") as scratch:
        names = _find((member.name for member in archive if member.isfile()), path)
        copies = [Path(scratch, PurePosixPath(name).name) for name in names]
        for name, copy in zip(names, copies, strict=True):
            copy.write_bytes(archive.extractfile(name).read())  # type: ignore[union-attr]
        return _read_mtx(*copies)


def _find(names: Iterable[str], where: Path) -> list[str]:
    visible = sorted(name for name in names if not PurePosixPath(name).name.startswith("."))
    chosen: list[str] = []
    for part, pattern in _PARTS.items():
        # A file beside its gzipped self counts once.
        found = {
            name.removesuffix(".gz"): name for name in visible if re.search(rf"({pattern})(\.gz)?$", name)
        }
        if len(found) != 1:
            has = f"several ({listed(found)})" if found else "none"
            raise ValueError(
                f"{where} should hold one {part} or {part}.gz, and has {has}: name the folder of one "
                "matrix, such as filtered_feature_bc_matrix."
            )
        chosen += found.values()
    return chosen


def _read_mtx(matrix: Path, barcodes: Path, features: Path) -> Data:
    try:
        counts = sp.csr_matrix(scipy.io.mmread(matrix).T)
    except ValueError as error:
        raise ValueError(f"{matrix.name} is damaged, or gzipped without .gz in its name ({error})") from None
    cells, rows = _rows(barcodes, counts.shape[0]), _rows(features, counts.shape[1])
    if ".bed" in features.suffixes and 2 in rows:
        var = pd.DataFrame({"feature_types": "Peaks"}, index=list(rows[0] + ":" + rows[1] + "-" + rows[2]))
    else:
        var = pd.DataFrame({"gene_ids": list(rows[0])}, index=list(rows.get(1, rows[0])))
        if 2 in rows:
            if not any(map(modality_named, rows[2].unique())):
                raise ValueError(
                    f"{features.name} should hold an ID, a name and a type such as Gene Expression on each "
                    f"line, but it starts with {listed(rows.iloc[0])}."
                )
            var["feature_types"] = list(rows[2])
        if 5 in rows:
            var["interval"] = ["{}:{}-{}".format(*row) if all(row) else "NA" for row in rows.values[:, 3:6]]
    return _by_type(AnnData(counts, pd.DataFrame(index=list(cells[0])), var))


def _rows(path: Path, n_expected: int) -> pd.DataFrame:
    """A list of barcodes or features, without blank rows or blank columns at the end."""
    try:
        rows = pd.read_csv(path, sep="\t", names=range(_MAX_COLUMNS), dtype=str, na_filter=False)
    except ValueError as error:
        raise ValueError(f"{path.name} is not UTF-8 text with tabs between its columns ({error}).") from None
    rows = rows.map(lambda cell: " ".join(cell.split()))
    rows = rows.loc[(rows != "").any(axis=1), (rows != "").any().iloc[::-1].cummax().iloc[::-1]]
    if len(rows) != n_expected:
        raise ValueError(
            f"{path.name} has {len(rows):,} rows, but the matrix has {n_expected:,}: the files must come "
            "from one run, and have no header."
        )
    if rows.shape[1] == 1 and rows[0].str.contains("[,;]").all():
        raise ValueError(f"{path.name} starts with {rows.iloc[0, 0]!r}: separate its columns with tabs.")
    if (gaps := (rows.iloc[:, :3] == "").any(axis=1)).any():
        raise ValueError(f"{path.name}, row {gaps.idxmax() + 1}: a field is missing.")
    return rows


def _by_type(adata: AnnData) -> Data:
    """A MuData, as muon would give it, where there are several kinds of feature."""
    types = (
        adata.var["feature_types"].astype(str).str.lower() if "feature_types" in adata.var else pd.Series()
    )
    if types.nunique() < 2:
        adata.var_names_make_unique()
        return adata
    mods: dict[str, AnnData] = {}
    for kind in types.unique():
        name = modality_named(kind)
        key = name if name and name not in ("other", *mods) else re.sub(r"\W+", "_", kind)
        mods[key] = adata[:, (types == kind).to_numpy()].copy()
        mods[key].var_names_make_unique()
    return MuData(mods)
