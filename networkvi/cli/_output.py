"""The names of a run's results, and the checks that keep its inputs safe.

To add a result, list its name in `RESULTS` and write it to `folder.staged(name)` in `_run.py`.
"""

from pathlib import Path

from networkvi._modalities import MODALITIES
from networkvi.cli._options import Options

ANNOTATED = ("annotated.h5ad", "annotated.h5mu")
ACTIVITIES = {modality: f"terms_{modality}.h5ad" for modality in MODALITIES}
MODEL = "model/model.pt"
TABLE = "differential_terms.csv"
GENE_SETS = "terms_gene_sets.h5ad"
PROGRAM_TESTS, GENE_TESTS = "differential_programs.csv", "differential_genes.csv"
PROPORTION_TESTS, SAMPLES = "differential_proportions.csv", "sample_values.csv"
PROGRAMS, PROGRAM_TABLE = "programs.h5ad", "programs.csv"
REPORT = "report.html"
RESULTS = (
    MODEL,
    *ANNOTATED,
    *ACTIVITIES.values(),
    GENE_SETS,
    TABLE,
    PROGRAM_TESTS,
    GENE_TESTS,
    PROPORTION_TESTS,
    SAMPLES,
    PROGRAMS,
    PROGRAM_TABLE,
    REPORT,  # Last, so that a report means that all is there.
)
MANIFEST = "manifest.json"
CHECKPOINTS = "checkpoints"


def check_paths(options: Options) -> None:
    """Refuse a missing input, or an output that would replace an input."""
    out = options.out
    for path in options.files:
        if not path.exists():
            raise FileNotFoundError(f"There is no file or folder {path}.")
        if any((out / name).exists() and path.samefile(out / name) for name in RESULTS):
            raise ValueError(f"The results would overwrite the input {path}: choose another --out.")
        if is_zarr(path) and out.resolve().is_relative_to(path.resolve()):
            raise ValueError(f"{out} lies inside the input {path}: choose another --out.")


def is_zarr(path: Path) -> bool:
    return (path / ".zgroup").exists() or (path / "zarr.json").exists()
