"""Atomic writes, and the fingerprint by which a run knows its own files."""

import errno
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path beside `path` that replaces it only once the block has succeeded."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid4().hex[:8]}.{target.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except (OSError, RuntimeError) as error:
        if cause := _lack_of_room(scratch):
            fix = "make room there, or write elsewhere"
            raise OSError(cause.errno, f"Cannot write {target} ({cause.strerror}): {fix}.") from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


def _lack_of_room(path: Path) -> OSError | None:
    """Why a file cannot grow, if it cannot. torch and HDF5 report that as a failed assertion."""
    try:
        with path.open("ab") as file:
            file.write(os.urandom(2**20))
            os.fsync(file.fileno())
    except OSError as error:
        return error if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else None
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
