"""Atomic writes, and the fingerprint by which a run knows its own files."""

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
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch(folder: Path, patterns: Iterable[str]) -> None:
    """Remove what a killed `atomic_path` left of the files that these glob patterns name."""
    for name in map(Path, patterns):
        for path in folder.glob(str(name.with_name(f".{'[0-9a-f]' * 8}.{name.name}"))):
            path.unlink()


def fingerprint(*parts: object) -> str:
    """A digest of bytes, and of plain values that may hold arrays."""
    digest, encoder = hashlib.sha256(), json.JSONEncoder(default=lambda array: array.tolist())
    for part in parts:
        digest.update(part if isinstance(part, bytes) else encoder.encode(part).encode())
    return digest.hexdigest()
