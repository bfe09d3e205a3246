"""Atomic writes, and the fingerprint by which a run knows its own files."""

import errno
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_path(path: str | os.PathLike[str], n_bytes: int = 0) -> Iterator[Path]:
    """A scratch path beside `path` that replaces it only once the block has succeeded.

    Room for `n_bytes` is tested first. HDF5 needs that: a write that fails leaves it to crash the process.
    """
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid4().hex[:8]}.{target.name}")
    try:
        if n_bytes and hasattr(os, "posix_fallocate"):
            _test_room(scratch, n_bytes)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except (OSError, RuntimeError) as error:
        is_told = isinstance(error, OSError) and error.errno in NO_ROOM
        if number := getattr(error, "errno", 0) if is_told else _lack_of_room(scratch):
            fix = f"make room there{f' for {n_bytes / 2**20:,.1f} MiB' * bool(n_bytes)}, or write elsewhere"
            raise OSError(number, f"Cannot write {target} ({os.strerror(number)}): {fix}.") from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


def _test_room(path: Path, n_bytes: int) -> None:
    """Unlike a look at the free space, this meets quotas too."""
    with path.open("wb") as file:
        try:
            os.posix_fallocate(file.fileno(), 0, n_bytes)
        except OSError as error:
            if error.errno in NO_ROOM:  # Else this file system cannot reserve room.
                raise
        file.truncate(0)


def _lack_of_room(path: Path) -> int | None:
    """Why a file cannot grow, if it cannot. torch and HDF5 report that as a failed assertion."""
    try:
        with path.open("ab") as file:
            file.write(os.urandom(2**20))
            os.fsync(file.fileno())
    except OSError as error:
        return error.errno if error.errno in NO_ROOM else None
    return None


def remove_scratch(folder: Path, patterns: Iterable[str]) -> None:
    """Remove what a killed `atomic_path` left of the files that these glob patterns name."""
    for name in map(Path, patterns):
        for path in folder.glob(str(name.with_name(f".{'[0-9a-f]' * 8}.{name.name}"))):
            path.unlink()


def checksum(path: Path) -> str:
    """A file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*parts: object) -> str:
    """A digest of bytes, and of plain values that may hold arrays."""
    digest, encoder = hashlib.sha256(), json.JSONEncoder(default=lambda array: array.tolist())
    for part in parts:
        digest.update(part if isinstance(part, bytes) else encoder.encode(part).encode())
    return digest.hexdigest()
