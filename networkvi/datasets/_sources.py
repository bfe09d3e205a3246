"""Where files come from: the user's folder, or a cached download."""

import os
import shutil
import zipfile
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from networkvi._files import atomic_path

Folder = str | os.PathLike[str] | None

HOMES = {
    "totalvi": "https://github.com/YosefLab/scVI-data/raw/master",
    "bremsc": "https://github.com/tarot0410/BREMSC/raw/2a99c916ceaef350272edfdee1ee85747bfa5ca5/data/RealData/10X10k",
    "snare": "https://ftp.ncbi.nlm.nih.gov/geo/series/GSE126nnn/GSE126074/suppl",
    "ensembl": "https://ftp.ensembl.org/pub/release-90/gtf/mus_musculus",
    "reactome": "https://reactome.org/download/current",
    "3dgenome": "https://3dgenome.fsm.northwestern.edu/downloads",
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


def download(home: str, name: str) -> Path:
    """A file from one of `HOMES`. Only a whole download reaches the cache."""
    import pooch

    url, path = f"{HOMES[home]}/{name}", Path(pooch.os_cache("networkvi")) / home / name
    if not path.exists():
        try:
            with atomic_path(path) as scratch:
                pooch.HTTPDownloader(progressbar=True, timeout=60)(url, str(scratch), None)
                with scratch.open("rb") as file:
                    start = file.read(256).lstrip().lower()
                if not start or start.startswith((b"<!doctype", b"<html", b"<?xml")):
                    raise OSError(f"{urlsplit(url).netloc} sent a web page or nothing")
        except OSError as error:
            raise OSError(f"Could not download {url} ({error}). Save it yourself as {path}.") from None
    return path


def unzipped(archive: Path, prefix: str) -> Path:
    """The first member whose name starts with `prefix`, kept beside the archive."""
    try:
        with zipfile.ZipFile(archive) as members:
            names = sorted(name for name in members.namelist() if PurePosixPath(name).name.startswith(prefix))
            if not names:
                raise ValueError(f"{archive} holds no file named {prefix}*: its publisher has changed it.")
            path = archive.with_name(PurePosixPath(names[0]).name)
            if not path.exists():
                with (
                    atomic_path(path) as scratch,
                    members.open(names[0]) as source,
                    scratch.open("wb") as file,
                ):
                    shutil.copyfileobj(source, file)
    except zipfile.BadZipFile as error:
        raise ValueError(f"{archive} is damaged ({error}): delete it to download it again.") from None
    return path
