"""The output folder: its names, and the checks that keep inputs safe."""

import tempfile
from pathlib import Path

from networkvi._modalities import MODALITIES
from networkvi.cli._options import Options

ANNOTATED = ("annotated.h5ad", "annotated.h5mu")
ACTIVITIES = {modality: f"terms_{modality}.h5ad" for modality in MODALITIES}
MODEL = "model"
TABLE = "differential_terms.csv"
REPORT = "report.html"
CHECKPOINTS = "checkpoints"
_FILES = (*ANNOTATED, *ACTIVITIES.values(), f"{MODEL}/model.pt", TABLE, REPORT)
WRITTEN = (*_FILES, f"{CHECKPOINTS}/*/last.ckpt")


def check_paths(options: Options) -> None:
    """Refuse a missing input, or an output that cannot be written or would replace an input."""
    out = options.out
    for path in options.files:
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {path}.")
        if any((out / name).exists() and path.samefile(out / name) for name in _FILES):
            raise ValueError(f"The results would overwrite the input {path}: choose another --out.")
        if is_zarr(path) and out.resolve().is_relative_to(path.resolve()):
            raise ValueError(f"{out} lies inside the input {path}: choose another --out.")
    try:
        tempfile.TemporaryFile(
            dir=next(path for path in (out, *out.absolute().parents) if path.exists())
        ).close()
    except OSError as error:
        raise OSError(f"Cannot write to the folder {out} ({error.strerror}): choose another --out.") from None


def is_zarr(path: Path) -> bool:
    return (path / ".zgroup").exists() or (path / "zarr.json").exists()


def remove_stale(out: Path, written: list[str], checkpoints: Path) -> None:
    """Remove what an earlier run with other settings left, so that all of the folder belongs together."""
    for name in {*ANNOTATED, *ACTIVITIES.values()} - set(written):
        (out / name).unlink(missing_ok=True)
    for path in out.glob(f"{CHECKPOINTS}/{'[0-9a-f]' * len(checkpoints.name)}/last.ckpt"):
        if path.parent.name != checkpoints.name:
            path.unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()
