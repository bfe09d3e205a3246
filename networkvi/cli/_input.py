"""Opening the input, in memory or for streaming."""

import errno
import os
import tarfile
import warnings
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import anndata
import h5py
import mudata
import pandas as pd
import zarr
from anndata import AnnData
from anndata.io import read_elem, sparse_dataset
from mudata import MuData

from networkvi._files import NO_ROOM
from networkvi._memory import available_bytes, check_fits
from networkvi._messages import listed
from networkvi.cli import _tenx, _text
from networkvi.cli._finding import Finder, names_of
from networkvi.cli._joining import join
from networkvi.cli._options import Options
from networkvi.cli._output import RESULTS, is_zarr
from networkvi.cli._repair import make_writable
from networkvi.data import Data, check_structure, stored_bytes
from networkvi.prior import PEAK, organism_of

# Fixed, because streaming shuffles in another way: free memory should not decide a result.
_MAX_IN_MEMORY = 2 * 2**30
_ONLY_STORES = "Only one .h5ad, .h5mu or zarr input can be streamed, and not with --transpose"
# As loompy, anndata and loomR call them.
_LOOM_NAMES = {
    "col_attrs": ("CellID", "obs_names", "cell_names"),
    "row_attrs": ("Gene", "var_names", "gene_names"),
}


@dataclass(frozen=True)
class Input:
    """The data, and the files that they came from.

    `store` holds the counts if they stay on disk. `obs[sample_key]` names the samples if there are several.
    `renamed` has the new names of the `obs` columns that could not be written under their own.
    """

    data: Data
    store: Any = None
    files: Sequence[Path] = ()
    sample_key: str | None = None
    renamed: Mapping[str, str] = field(default_factory=dict)

    def n_bytes(self) -> int:
        """About the size of a copy with the run's annotations."""
        if self.store is None:
            return stored_bytes(self.data)
        is_copied = isinstance(self.store, h5py.File) and not self.data.isbacked
        on_disk = Path(self.store.filename).stat().st_size if is_copied else _n_bytes(self.store)
        return on_disk + stored_bytes(self.data)


def open_input(options: Options, stack: ExitStack) -> Input:
    """Recognise each input, open it, and join several. `stack` closes them."""
    if options.input is None:
        from networkvi.datasets import ifnb

        return Input(ifnb())
    samples = []
    with ExitStack() as scratch:
        finder = Finder(scratch, {(options.out / name).resolve() for name in RESULTS})
        for path in options.inputs:
            with _reading(path):
                samples += finder.samples(path)
        may_stream = len(samples) == 1 and not options.transpose and not samples[0].archive
        parts: dict[str, Input] = {}
        for name, sample in zip(names_of(samples), samples, strict=True):
            with _reading(sample.archive or sample.files[0]):
                opened = _open(sample.files, options, stack if may_stream else scratch, may_stream)
            if isinstance(data := opened.data, MuData) and data.axis == 1:  # Its parts are samples.
                parts |= {
                    f"{name}_" * (len(samples) > 1) + key: Input(part) for key, part in data.mod.items()
                }
            else:
                parts[name] = opened
    if options.stream and opened.store is None:
        raise ValueError(f"{_ONLY_STORES}: leave out --stream, or save the data as one .h5ad file.")
    files = [file for sample in samples for file in ([sample.archive] if sample.archive else sample.files)]
    files, renamed = list(dict.fromkeys(files)), dict[str, str]()
    for each in parts.values():
        renamed |= make_writable(each.data)
    if len(parts) == 1:
        return replace(*parts.values(), files=files, renamed=renamed)
    data, key = join({name: each.data for name, each in parts.items()}, options.protein_key)
    make_writable(data)
    return Input(data, None, files, key, renamed)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, KeyError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        if (number := getattr(error, "errno", None)) in NO_ROOM:
            fix = "make room in the temporary folder, or name another in TMPDIR"
            raise OSError(f"Cannot unpack {path} ({os.strerror(number)}): {fix}.") from error
        cause = "get the right to read it" if number == errno.EACCES else "it may be damaged or incomplete"
        raise OSError(f"Cannot read {path}; {cause} ({error}).") from error


def _open(files: list[Path], options: Options, stack: ExitStack, may_stream: bool) -> Input:
    path, is_text = files[0], False
    if len(files) > 1:
        opened = Input(_tenx.read_mtx(*files))
    elif is_zarr(path):
        opened = _open_store(zarr.open_group(path, mode="r"), path, options, may_stream)
    elif h5py.is_hdf5(path):
        opened = _open_store(stack.enter_context(h5py.File(path)), path, options, may_stream)
    elif is_text := _text.is_table(path):
        opened = Input(_text.read_table(path))
    else:
        raise ValueError(
            f"{path} is not an .h5ad, .h5mu, .loom or 10x .h5 file, a zarr store, a .csv, .tsv, .txt "
            "or .xlsx table, or an mtx folder or archive. Save the counts as one of these; from R, with "
            "DropletUtils::write10xCounts."
        )
    if isinstance(data := opened.data, MuData):
        if options.transpose:
            raise ValueError(f"--transpose is for one matrix, and {path} holds several modalities.")
        return opened
    if not options.transpose:
        if not _are_features(data.obs_names) or _are_features(data.var_names):
            return opened
        found = (
            f"{path.name} has features such as {data.obs_names[0]!r} as its rows, and cells as its columns"
        )
        if not is_text:
            raise ValueError(f"{found}, so it is transposed: pass --transpose.")
        warnings.warn(f"{found}, so it is read transposed.", stacklevel=2)
    for matrix in (data.X, *data.layers.values()):
        check_structure(matrix, str(path))
    return Input(data.T)


def _are_features(names: pd.Index) -> bool:
    """Whether most names are known genes or peaks. Numbers could be Entrez IDs, but number cells too."""
    few = [name for name in map(str, names[:: len(names) // 300 + 1]) if not name.isdecimal()]
    n_peaks = sum(name.startswith("chr") and bool(PEAK.match(name)) for name in few)
    return bool(few) and (n_peaks > len(few) / 2 or bool(organism_of({"rna": pd.DataFrame(index=few)})))


def _open_store(store: Any, path: Path, options: Options, may_stream: bool) -> Input:
    in_file, size = isinstance(store, h5py.File), _n_bytes(store)
    is_ours = "obs" in store and "var" in store
    may_stream = may_stream and store.attrs.get("axis") != 1
    if is_ours and may_stream and (options.stream or size > min(_MAX_IN_MEMORY, available_bytes() / 2)):
        if in_file and "mod" not in store and "encoding-type" not in store.attrs:
            # Only anndata knows the tables of its early releases, and of the converters that follow them.
            return Input(anndata.read_h5ad(path, backed="r"), store)
        return Input(_lazy_mudata(store, options) if "mod" in store else _lazy(store, options), store)
    if in_file and "row_attrs" in store and "matrix" in store:
        cells, genes = (
            next((key for key in keys if key in store.get(axis, ())), keys[0])
            for axis, keys in _LOOM_NAMES.items()
        )
        return Input(anndata.io.read_loom(path, X_name="", obs_names=cells, var_names=genes, validate=False))
    check_fits(2 * size, f"Reading {path}", f"{_ONLY_STORES}: save the data as one .h5ad file.")
    if in_file and _tenx.is_tenx(store):
        return Input(_tenx.read_h5(path))
    if not is_ours:
        raise ValueError(
            f"{path} holds no AnnData, MuData or 10x matrix: it has {listed(store)}. Save the counts as "
            ".h5ad."
        )
    if "mod" in store:
        return Input(mudata.read_h5mu(path) if in_file else mudata.read_zarr(path))
    return Input(anndata.read_h5ad(path) if in_file else anndata.read_zarr(path))


def _n_bytes(node: Any) -> int:
    """The size of all arrays, uncompressed."""
    return int(node.nbytes) if hasattr(node, "dtype") else sum(_n_bytes(node[key]) for key in node)


def _lazy(group: Any, options: Options) -> AnnData:
    """Only what the model reads. anndata's own backed mode would load every layer."""

    def matrix(node: Any) -> Any:
        return node if hasattr(node, "dtype") else sparse_dataset(node)

    layers, obsm, uns = (group.get(key, {}) for key in ("layers", "obsm", "uns"))
    raw = group.get("raw")
    has_raw = raw is not None and not hasattr(raw, "dtype") and "X" in raw
    return AnnData(
        matrix(group["X"]) if "X" in group and group["X"].attrs.get("encoding-type") != "null" else None,
        read_elem(group["obs"]),
        read_elem(group["var"]),
        uns={key: read_elem(uns[key]) for key in uns if key == "protein_names"},
        obsm={key: read_elem(obsm[key]) for key in obsm if key == options.protein_key},
        layers={key: matrix(layers[key]) for key in layers},
        raw={"X": matrix(raw["X"]), "var": read_elem(raw["var"])} if has_raw else None,
    )


def _lazy_mudata(group: Any, options: Options) -> MuData:
    order = [key for key in group["mod"].attrs.get("mod-order", []) if key in group["mod"]] or list(
        group["mod"]
    )
    mdata, obs = MuData({key: _lazy(group["mod"][key], options) for key in order}), read_elem(group["obs"])
    mdata.obs = obs if obs.index.equals(mdata.obs_names) else obs.reindex(mdata.obs_names)
    return mdata
