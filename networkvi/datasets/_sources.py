"""Where files come from: the user's folder, or a cached download."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from networkvi import prior

Folder = str | os.PathLike[str] | None

HOMES = {
    "totalvi": "https://exampledata.scverse.org/scvi-tools",
    "bremsc": "https://github.com/tarot0410/BREMSC/raw/2a99c916ceaef350272edfdee1ee85747bfa5ca5/data/RealData/10X10k",
    "snare": "https://ftp.ncbi.nlm.nih.gov/geo/series/GSE126nnn/GSE126074/suppl",
    "ensembl": "https://ftp.ensembl.org/pub/release-90/gtf/mus_musculus",
    "reactome": "https://reactome.org/download/current",
}
# No checksum is on record for the other files. Each must parse, and a gzipped one carries its own.
CHECKSUMS = {
    "pbmc_10k_protein_v3.h5ad": "5f08b8575febf9e04b209b94eb43f6335f1e33b0985cdcf44adf7320f6243c69",
    "pbmc_5k_protein_v3.h5ad": "a1bf51e070d24b39627ea4de9b3e489a4637ff795e1061e0733e26c3baec8847",
}


def local_files(folder: Folder, *names: str) -> list[Path]:
    """These files in the folder that the user names; none if no folder is named."""
    given = folder or os.environ.get("NETWORKVI_DATA")
    if not given:
        return []
    paths = [Path(given).expanduser() / name for name in names]
    if missing := [path for path in paths if not path.is_file()]:
        way = "leave out folder=" if folder else "unset NETWORKVI_DATA"
        raise FileNotFoundError(f"There is no {missing[0]}: put it there, or {way} to download the data.")
    return paths


def download(home: str, name: str, read: Callable[[Path], Any] = Path) -> Any:
    """A file from one of `HOMES`, as `read` gives it."""
    return prior.download(f"{HOMES[home]}/{name}", f"{home}/{name}", read, sha256=CHECKSUMS.get(name))


def unzipped(prefix: str, archive: Path) -> Path:
    """The archive's first member whose name starts with `prefix`."""
    import pooch

    members = map(Path, pooch.Unzip()(str(archive), "fetch", None))
    if not (found := [path for path in members if path.name.startswith(prefix)]):
        raise ValueError(f"it holds no file named {prefix}*")
    return min(found)
