"""Opening the input, in memory or for streaming."""

import re
import tarfile
import tempfile
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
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

from networkvi._memory import available_bytes, check_fits
from networkvi._messages import listed
from networkvi.cli import _tenx, _text
from networkvi.cli._finding import Sample, names_of, samples_in, unpack
from networkvi.cli._joining import join
from networkvi.cli._options import Options
from networkvi.cli._output import is_zarr
from networkvi.cli._repair import make_writable
from networkvi.data import Data, check_structure
from networkvi.prior import PEAK, organism_of

# Fixed, because streaming shuffles in another way: free memory should not decide a result.
_MAX_IN_MEMORY = 2 * 2**30
_ONLY_STORES = "Only one .h5ad, .h5mu or zarr input can be streamed, and not with --transpose"


@dataclass(frozen=True)
class Input:
    """The data, and the files that they came from.

    `store` holds the counts if they stay on disk. `obs[sample_key]` names the samples if there are several.
    """

    data: Data
    store: Any = None
    files: Sequence[Path] = ()
    sample_key: str | None = None


def open_input(options: Options, stack: ExitStack) -> Input:
    """Recognise each input, open it, and join several. `stack` closes them."""
    if options.input is None:
        from networkvi.datasets import ifnb

        return Input(ifnb())
    samples, files = [], []
    with ExitStack() as scratch:
        for path in options.inputs:
            with _reading(path):
                samples += (found := _samples(path, scratch))
            files += [path] if _is_archive(path) else [file for sample in found for file in sample.files]
        names, opened = names_of(samples), []
        may_stream = len(samples) == 1 and not options.transpose and not _is_archive(options.input)
        for sample in samples:
            with _reading(sample.files[0]):
                opened.append(_open(sample.files, options, stack if may_stream else scratch, may_stream))
    if options.stream and opened[0].store is None:
        raise ValueError(f"{_ONLY_STORES}: leave out --stream, or save the data as one .h5ad file.")
    for each in opened:
        make_writable(each.data)
    if len(opened) == 1:
        return replace(opened[0], files=files)
    data, key = join({name: each.data for name, each in zip(names, opened, strict=True)})
    make_writable(data)
    return Input(data, None, files, key)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, KeyError, tarfile.TarError, zlib.error) as error:
        raise OSError(f"Cannot read {path}; it may be damaged or incomplete ({error}).") from error


def _is_archive(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0 and not h5py.is_hdf5(path) and tarfile.is_tarfile(path)


def _samples(path: Path, scratch: ExitStack) -> list[Sample]:
    if _is_archive(path):
        unpack(path, folder := Path(scratch.enter_context(tempfile.TemporaryDirectory(prefix="networkvi-"))))
        return samples_in(folder, path.with_name(re.sub(r"\.(tar|tgz).*", "", path.name) or path.name))
    if path.is_dir() and not is_zarr(path):
        return samples_in(path, path)
    if ".mtx" in path.suffixes:
        return samples_in(path.parent, path.parent, only=path)
    return [Sample(str(path.with_name(Path(path.name.removesuffix(".gz")).stem)), [path])]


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
            f"{path} is not an .h5ad, .h5mu, .loom or 10x .h5 file, a zarr store, a .csv, .tsv or .txt "
            "table, or an mtx folder or archive. Save a workbook as .csv; from R, write the counts with "
            "DropletUtils::write10xCounts."
        )
    if isinstance(data := opened.data, MuData):
        if options.transpose:
            raise ValueError(f"--transpose is for one matrix, and {path} holds several modalities.")
        return opened
    if not options.transpose:
        if not _are_features(data.obs_names) or _are_features(data.var_names):
            return opened
        found = f"{path} has features such as {data.obs_names[0]!r} as its rows, and cells as its columns"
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
    if is_ours and may_stream and (options.stream or size > min(_MAX_IN_MEMORY, available_bytes() / 2)):
        if in_file and "mod" not in store and "encoding-type" not in store.attrs:
            # Only anndata knows the tables of its early releases, and of the converters that follow them.
            return Input(anndata.read_h5ad(path, backed="r"), store)
        return Input(_lazy_mudata(store, options) if "mod" in store else _lazy(store, options), store)
    if in_file and "row_attrs" in store and "matrix" in store:
        return Input(anndata.io.read_loom(path, X_name="", validate=False))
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
