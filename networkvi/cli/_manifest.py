"""`manifest.json`: what a run read, how it ran, and which files are its own."""

import json
import platform
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from networkvi import __version__
from networkvi._files import atomic_path, checksum, fingerprint
from networkvi.cli._options import Options

_LIBRARIES = ("anndata", "lightning", "mudata", "numba", "numpy", "pandas", "scipy", "scvi-tools", "torch")


def describe(options: Options, inputs: Iterable[Path]) -> dict[str, Any]:
    """All that it takes to repeat a run."""
    return {
        "seed": options.seed,
        "options": asdict(options),
        "inputs": {str(path.resolve()): _digest(path) for path in inputs},
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
    }


def write_manifest(path: Path, about: Mapping[str, Any], files: Mapping[str, str], *, finished: bool) -> None:
    content = {"networkvi": __version__, "finished": finished, **about, "files": files}
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, default=str) + "\n", "ascii")


def listed_files(path: Path) -> dict[str, str]:
    """The checksum of each file that a manifest lists."""
    try:
        content = json.loads(path.read_bytes())
        if "networkvi" in content:
            return dict(content["files"])
    except (ValueError, KeyError, TypeError, OSError):
        pass
    raise FileExistsError(f"{path} is damaged, or not from a run of NetworkVI: choose another --out.")


def _digest(path: Path) -> str:
    if not path.is_dir():
        return checksum(path)
    files = sorted(file for file in path.rglob("*") if file.is_file())
    return fingerprint({file.relative_to(path).as_posix(): checksum(file) for file in files})
