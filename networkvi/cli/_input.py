"""Opening the input, in memory or for streaming."""

import tarfile
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anndata
import h5py
import mudata
import zarr
from anndata import AnnData
from anndata.io import read_elem, sparse_dataset
from mudata import MuData

from networkvi._memory import available_bytes, check_fits
from networkvi._messages import listed
from networkvi.cli import _tenx
from networkvi.cli._options import Options
from networkvi.cli._output import is_zarr
from networkvi.data import Data

# Fixed, because streaming shuffles in another way: free memory should not decide a result.
_MAX_IN_MEMORY = 2 * 2**30


@dataclass(frozen=True)
class Input:
    """The data; and, if their counts stay on disk, the open store that holds them."""

    data: Data
    store: Any = None


def open_input(options: Options, stack: ExitStack) -> Input:
    """Recognise the input by its content, and open it. `stack` closes it."""
    if (path := options.input) is None:
        from networkvi.datasets import ifnb

        return Input(ifnb())
    try:
        if is_zarr(path):
            opened = _open_store(zarr.open_group(path, mode="r"), path, options)
        elif path.is_dir():
            opened = Input(_tenx.read_folder(path))
        elif h5py.is_hdf5(path):
            opened = _open_store(stack.enter_context(h5py.File(path)), path, options)
        elif path.stat().st_size and tarfile.is_tarfile(path):
            opened = Input(_tenx.read_archive(path))
        else:
            raise ValueError(
                f"{path} is not an .h5ad, .h5mu or 10x .h5 file, a zarr store, or an mtx folder or archive."
            )
    except (OSError, EOFError, KeyError, tarfile.TarError, zlib.error) as error:
        raise OSError(f"Cannot read {path}; it may be damaged or incomplete ({error}).") from error
    if options.stream and opened.store is None:
        raise ValueError("Cell Ranger's files cannot be streamed: leave out --stream, or save them as .h5ad.")
    return opened


def _open_store(store: Any, path: Path, options: Options) -> Input:
    in_file, size = isinstance(store, h5py.File), _n_bytes(store)
    if in_file and _tenx.is_tenx(store):
        check_fits(2 * size, f"Reading {path}", "Save it as .h5ad, which can be streamed.")
        return Input(_tenx.read_h5(path))
    if "obs" not in store or "var" not in store:
        raise ValueError(f"{path} holds no AnnData, MuData or 10x matrix: it has {listed(store)}.")
    if options.stream or size > min(_MAX_IN_MEMORY, available_bytes() / 2):
        return Input(_lazy_mudata(store, options) if "mod" in store else _lazy(store, options), store)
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
    return AnnData(
        matrix(group["X"]) if "X" in group and group["X"].attrs.get("encoding-type") != "null" else None,
        read_elem(group["obs"]),
        read_elem(group["var"]),
        uns={key: read_elem(uns[key]) for key in uns if key == "protein_names"},
        obsm={key: read_elem(obsm[key]) for key in obsm if key == options.protein_key},
        layers={key: matrix(layers[key]) for key in layers},
    )


def _lazy_mudata(group: Any, options: Options) -> MuData:
    order = [key for key in group["mod"].attrs.get("mod-order", []) if key in group["mod"]] or list(
        group["mod"]
    )
    mdata, obs = MuData({key: _lazy(group["mod"][key], options) for key in order}), read_elem(group["obs"])
    mdata.obs = obs if obs.index.equals(mdata.obs_names) else obs.reindex(mdata.obs_names)
    return mdata
