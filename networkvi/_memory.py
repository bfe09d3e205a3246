"""Refusing work that would not fit in memory."""

from pathlib import Path

import psutil


def available_bytes() -> int:
    """Free memory, or a container's limit if that is less."""
    free = psutil.virtual_memory().available
    try:
        return min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return free


def check_fits(n_bytes: float, what: str, fix: str) -> None:
    """Raise a `MemoryError` that names the fix, before anything is allocated."""
    if n_bytes > (free := available_bytes()):
        raise MemoryError(
            f"{what} needs {n_bytes / 2**30:,.1f} GiB, but {free / 2**30:,.1f} GiB are free. {fix}"
        )
