"""Which samples a folder or an archive holds."""

import re
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import h5py

from networkvi._messages import listed
from networkvi.cli._tenx import is_tenx

# The ends of the files' names, from Cell Ranger, kb and Parse. What comes before names the sample.
_PARTS = {
    "matrix.mtx": r"(?:count_matrix|matrix|cells_x_genes|DGE)\.mtx",
    "barcodes.tsv": r"barcodes\.tsv|cells_x_genes\.barcodes\.txt|cell_metadata\.csv",
    "features.tsv": r"(?:features|genes)\.tsv|peaks\.bed|cells_x_genes\.genes\.txt|(?:all_)?genes\.csv",
}
_WHOLE = (".h5", ".h5ad", ".h5mu", ".loom")
_FILLER = r"(?:sample_)?(?:filtered|raw)_(?:feature|gene|peak)_bc_matri(?:x|ces)(?:_h5)?|\bouts\b|\.gz$"


class Sample(NamedTuple):
    """One matrix: a file, or an mtx file with its barcodes and features. `label` holds its name."""

    label: str
    files: list[Path]


def samples_in(folder: Path, where: Path, *, only: Path | None = None) -> list[Sample]:
    """The mtx matrices of a folder, or else its HDF5 ones. Errors call the folder `where`."""
    files = sorted(path for path in folder.iterdir() if path.is_file() and not path.name.startswith("."))
    matrices, *lists = (_by_prefix(files, pattern) for pattern in _PARTS.values())
    if only and not (matrices := {key: found for key, found in matrices.items() if only in found}):
        raise ValueError(
            f"{only} has no names of cells and features. Put it in a folder as matrix.mtx, with barcodes.tsv "
            "and features.tsv, or save all three as .h5ad."
        )
    samples = []
    for prefix, own in matrices.items():
        # Samples may share one list of features, and a lone matrix takes whatever lists there are.
        choices = [own]
        for found, may_share in zip(lists, (len(matrices) == 1, True), strict=True):
            choices.append(
                found.get(prefix) or [path for paths in found.values() for path in paths] * may_share
            )
        parts = [_one(found, part, where, prefix) for found, part in zip(choices, _PARTS, strict=True)]
        samples.append(Sample(str(where / prefix), parts))
    samples = samples or [Sample(str(where / path.stem), [path]) for path in files if _is_matrix(path)]
    if not samples:
        _one([], "matrix.mtx", where, "")
    # Cell Ranger's raw matrix holds the cells of its filtered one.
    filtered = {
        sample.label.replace("filtered_", "raw_") for sample in samples if "filtered_" in sample.label
    }
    filtered |= {label.replace("sample_raw_", "raw_") for label in filtered}
    return [sample for sample in samples if sample.label not in filtered]


def unpack(archive: Path, folder: Path) -> None:
    """Copy an archive's matrices into one folder, with their own folders in their names."""
    with tarfile.open(archive) as members:
        for member in members:
            parts = PurePosixPath(member.name).parts
            is_wanted = member.name.endswith(_WHOLE) or any(
                _prefix(member.name, p) is not None for p in _PARTS.values()
            )
            if member.isfile() and is_wanted and not parts[-1].startswith("."):
                with (folder / re.sub(r"[/\\:]", "_", "/".join(parts)).lstrip("._")).open("wb") as copy:
                    shutil.copyfileobj(members.extractfile(member), copy)  # type: ignore[misc, arg-type]


def names_of(samples: list[Sample]) -> list[str]:
    """The shortest ends of the samples' paths that tell them apart."""
    parts = [
        [re.sub(_FILLER, "", part).strip("._- ") for part in Path(each.label).absolute().parts]
        for each in samples
    ]
    words = [[word for word in own if word] for own in parts]
    for depth in range(1, max(map(len, words)) + 1):
        if len(set(names := ["_".join(own[-depth:]) for own in words])) == len(samples):
            return names
    raise ValueError(
        f"A sample is given twice among {listed(each.files[0] for each in samples)}: name each once."
    )


def _prefix(name: str, pattern: str) -> str | None:
    return found[1] if (found := re.fullmatch(rf"(.*?)(?:{pattern})(?:\.gz)?", name)) else None


def _by_prefix(files: list[Path], pattern: str) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    # A file beside its gzipped self counts once.
    for path in {path.name.removesuffix(".gz"): path for path in files}.values():
        if (prefix := _prefix(path.name, pattern)) is not None:
            found.setdefault(prefix, []).append(path)
    return found


def _one(found: list[Path], part: str, where: Path, prefix: str) -> Path:
    if len(found) != 1:
        has = f"several ({listed(path.name for path in found)})" if found else "none"
        raise ValueError(
            f"{where} should hold one {prefix}{part} or {part}.gz, and has {has}. Name the folder or file of "
            "each sample, such as filtered_feature_bc_matrix, or save the data as .h5ad."
        )
    return found[0]


def _is_matrix(path: Path) -> bool:
    if path.suffix != ".h5":
        return path.suffix in _WHOLE
    with h5py.File(path) as file:  # Cell Ranger also writes molecule_info.h5.
        return is_tenx(file)
