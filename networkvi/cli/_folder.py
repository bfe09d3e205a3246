"""The results folder. It holds one whole run, and a run touches only what an earlier one wrote."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from networkvi._files import checksum, remove_scratch
from networkvi._messages import listed
from networkvi.cli._manifest import listed_files, write_manifest
from networkvi.cli._output import CHECKPOINTS, MANIFEST, MODEL, REPORT, RESULTS

_LOCK = ".networkvi.lock"
_STAGE = ".networkvi.staged"
_CHECKPOINT = f"{CHECKPOINTS}/{'[0-9a-f]' * 12}/last.ckpt"


@dataclass(frozen=True)
class Folder:
    """A folder that this process holds. Results are staged, and replace the earlier run's all together."""

    path: Path

    def staged(self, name: str) -> Path:
        """Where to write the result of this name."""
        if name not in RESULTS:
            raise KeyError(f"{name} is not in RESULTS.")
        return self.path / _STAGE / name

    def publish(self, about: Mapping[str, Any], checkpoints: Path) -> None:
        """Put the staged results in place. At any moment the folder has files of one run only."""
        new = {name: checksum(self.staged(name)) for name in RESULTS if self.staged(name).exists()}
        old, manifest = self.own_files(), self.path / MANIFEST
        if old:
            write_manifest(manifest, {}, old, finished=False)
        for name in reversed(old):
            (self.path / name).unlink()
        write_manifest(manifest, about, new, finished=False)
        for name in new:
            (self.path / name).parent.mkdir(exist_ok=True)
            shutil.move(self.staged(name), self.path / name)
        write_manifest(manifest, about, new, finished=True)
        for path in list(self.path.glob(_CHECKPOINT)):
            if path.parent.name != checkpoints.name:
                path.unlink()
                _remove_if_empty(path.parent)

    def own_files(self) -> dict[str, str]:
        """The checksums of an earlier run's results. Any other file with a result's name is refused."""
        present = [self.path / name for name in RESULTS if os.path.lexists(self.path / name)]
        found = {
            path.relative_to(self.path).as_posix(): checksum(path) if path.is_file() else ""
            for path in present
        }
        manifest = self.path / MANIFEST
        known = listed_files(manifest) if os.path.lexists(manifest) else self._without_manifest(found)
        foreign = [name for name, digest in found.items() if known.get(name) != digest]
        folders = (Path(MODEL).parent.name, CHECKPOINTS)
        foreign += [name for name in folders if (self.path / name).is_file()]
        if foreign:
            raise FileExistsError(
                f"{self.path} holds {listed(foreign)}, which no run wrote, or which changed since. Results "
                "have the same names: choose another --out, or move these away."
            )
        return found

    def _without_manifest(self, found: dict[str, str]) -> dict[str, str]:
        """Release 0.3.0 wrote no manifest. Its results date from between its checkpoint and its report."""
        starts = [path.stat().st_mtime_ns for path in self.path.glob(_CHECKPOINT)]
        times = {name: (self.path / name).lstat().st_mtime_ns for name in found}
        if not starts or not {MODEL, REPORT} <= set(found):
            return {}
        first = max(min(starts), times[MODEL])
        return {name: digest for name, digest in found.items() if first <= times[name] <= times[REPORT]}


@contextmanager
def claim(path: Path) -> Iterator[Folder]:
    """Hold a folder against other runs. The system frees it if this process is killed."""
    with ExitStack() as stack:
        try:
            for folder in reversed((path, *path.parents)):
                if not folder.exists():
                    stack.callback(_remove_if_empty, folder)
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(path / _LOCK, timeout=0))
        except filelock.Timeout:
            raise OSError(f"Another run is using {path}: wait for it, or choose another --out.") from None
        except OSError as error:
            raise OSError(
                f"Cannot write to the folder {path} ({error.strerror}): choose another --out."
            ) from None
        stack.callback(_unlink, path / _LOCK)
        (held := Folder(path)).own_files()
        remove_scratch(path, [*RESULTS, MANIFEST, _CHECKPOINT])
        shutil.rmtree(path / _STAGE, ignore_errors=True)
        stack.callback(shutil.rmtree, path / _STAGE, ignore_errors=True)
        yield held


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _unlink(path: Path) -> None:
    with suppress(OSError):  # Windows keeps an open file, and filelock removes it there.
        path.unlink()
