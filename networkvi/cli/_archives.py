"""Unpacking tar and zip archives, and HDF5 files that GEO has gzipped."""

import gzip
import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

import h5py

_PACKED = re.compile(
    r"(?P<tar>\.tar(?:\.[a-z0-9]{2,3})?|\.tgz)$|(?P<zip>\.zip)$|(?:(?<=\.h5)|(?<=\.h5ad|\.h5mu|\.loom))\.gz$"
)


def is_archive(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size or h5py.is_hdf5(path):
        return False
    return bool(_PACKED.search(path.name)) or tarfile.is_tarfile(path)


def archive_stem(name: str) -> str:
    return _PACKED.sub("", name) or name


def unpack(archive: Path, folder: Path, is_wanted: Callable[[str], bool]) -> None:
    """Copy the wanted files into one folder, with their own folders in their names."""
    with archive.open("rb") as packed:
        for name, file in _members(archive.name, packed):
            # GEO packs each sample, and then all of them together.
            inner = _members(name, file) if _PACKED.search(name) else [("", file)]
            for own, content in inner:
                whole = f"{archive_stem(name)}/{own}" if own and own != archive_stem(name) else own or name
                parts = PurePosixPath(whole).parts
                if is_wanted(parts[-1]):
                    with (folder / re.sub(r"[/\\:]", "_", "/".join(parts)).lstrip("._")).open("wb") as copy:
                        shutil.copyfileobj(content, copy)


def _members(name: str, packed: IO[bytes]) -> Iterator[tuple[str, Any]]:
    kind = found.lastgroup if (found := _PACKED.search(name)) else "tar"
    if kind == "zip":
        with zipfile.ZipFile(packed) as zipped:
            files = (member for member in zipped.infolist() if not member.is_dir())
            yield from ((m.filename, zipped.open(m)) for m in files if not _is_hidden(m.filename))
    elif kind == "tar":
        with tarfile.open(fileobj=packed) as tar:
            yield from ((m.name, tar.extractfile(m)) for m in tar if m.isfile() and not _is_hidden(m.name))
    else:
        yield archive_stem(name), gzip.GzipFile(fileobj=packed)


def _is_hidden(name: str) -> bool:
    return PurePosixPath(name).name.startswith(".")
