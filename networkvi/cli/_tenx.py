"""Cell Ranger's outputs."""

import gzip
import re
import shutil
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

from networkvi.data._tables import Data, modality_named
from networkvi.prior._text import read_rows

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
        members = {member.name: member for member in archive if member.isfile()}
        copies = []
        for name in _find(members, path):
            copies.append(Path(scratch, PurePosixPath(name).name))
            with archive.extractfile(members[name]) as source, copies[-1].open("wb") as copy:  # type: ignore[union-attr]
                shutil.copyfileobj(source, copy)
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
            has = f"several ({', '.join(list(found)[:3])})" if found else "none"
            raise ValueError(
                f"{where} should hold one {part} or {part}.gz, and has {has}: name the folder of one "
                "matrix, such as filtered_feature_bc_matrix."
            )
        chosen += found.values()
    return chosen


def _read_mtx(matrix: Path, barcodes: Path, features: Path) -> Data:
    with matrix.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    with gzip.open(matrix) if is_gzipped else matrix.open("rb") as stream:
        try:
            counts = sp.csr_matrix(scipy.io.mmread(stream).T)
        except ValueError as error:
            raise ValueError(f"{matrix.name} is damaged or not a Matrix Market file ({error}).") from None
    cells, rows = _rows(barcodes, counts.shape[0]), _rows(features, counts.shape[1])
    if ".bed" in features.suffixes and len(rows[0]) > 2:
        var = pd.DataFrame({"feature_types": "Peaks"}, index=["{}:{}-{}".format(*row) for row in rows])
    else:
        var = pd.DataFrame({"gene_ids": [row[0] for row in rows]}, index=[row[:2][-1] for row in rows])
        if len(rows[0]) > 2:
            if not any(map(modality_named, {row[2] for row in rows})):
                raise ValueError(
                    f"{features.name} should hold an ID, a name and a type such as Gene Expression on each "
                    f"line, but it starts with {', '.join(rows[0])}."
                )
            var["feature_types"] = [row[2] for row in rows]
        if len(rows[0]) > 5:
            var["interval"] = ["{}:{}-{}".format(*row[3:6]) if all(row[3:6]) else "NA" for row in rows]
    return _by_type(AnnData(counts, pd.DataFrame(index=[row[0] for row in cells]), var))


def _rows(path: Path, n_expected: int) -> list[list[str]]:
    # Cell Ranger writes tabs; a spreadsheet may have saved the file with commas or semicolons.
    delimiter = "\t"
    rows = list(read_rows(path, bool, "a list of names", delimiters=delimiter))
    for other in ",;":
        if all(len(row) == 1 and other in row[0] for _, row in rows):
            rows = list(read_rows(path, bool, "a list of names", delimiters=other))
    if len(rows) != n_expected:
        raise ValueError(
            f"{path.name} has {len(rows):,} rows, but the matrix has {n_expected:,}: the files must come "
            "from one run, and have no header."
        )
    width = max((at + 1 for _, row in rows for at, cell in enumerate(row) if cell), default=1)
    for number, row in rows:
        if len(row) < min(width, 3) or not all(row[: min(width, 3)]):
            raise ValueError(f"{path.name}, line {number}: a field is missing.")
    return [(row + [""] * width)[:width] for _, row in rows]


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
