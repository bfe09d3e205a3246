"""Official releases of the Gene Ontology."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path

from networkvi._files import atomic_path
from networkvi.prior._annotations import read_annotations
from networkvi.prior._obo import read_obo
from networkvi.prior._text import PathLike

RELEASES = "https://release.geneontology.org"
# GO renamed its annotation files in 2026.
_ANNOTATIONS = {
    "human": ("annotations/goa_human.gaf.gz", "annotations/gaf/HUMAN-uniprot.gaf.gz"),
    "mouse": ("annotations/mgi.gaf.gz", "annotations/gaf/MOUSE-mod.gaf.gz"),
}


def fetch_release(organism: str, release: str, cache_dir: PathLike | None, url: str) -> tuple[Path, Path]:
    """The cached ontology and annotations of a release, downloaded if they are not there."""
    import pooch

    if not re.fullmatch(r"\d{4}-\d{2}-\d{2}", release):
        raise ValueError(f"release is {release!r}: pass a date listed at {url}, such as '2024-01-17'.")
    folder = Path(pooch.os_cache("networkvi") if cache_dir is None else cache_dir).expanduser()
    mirror = "" if url == RELEASES else "-" + hashlib.sha256(url.encode()).hexdigest()[:8]
    folder /= f"go-{release}{mirror}"
    base = f"{url.rstrip('/')}/{release}"
    gafs = [f"{base}/{name}" for name in _ANNOTATIONS[organism]]
    return (
        _fetch([f"{base}/ontology/go-basic.obo"], folder / "go-basic.obo", read_obo),
        _fetch(gafs, folder / f"{organism}.gaf.gz", lambda path: read_annotations([path], organism)),
    )


def _fetch(urls: list[str], path: Path, read: Callable[[Path], object]) -> Path:
    import pooch

    if path.exists():
        return path
    failures = []
    for url in urls:
        try:
            with atomic_path(path) as scratch:
                pooch.HTTPDownloader(progressbar=True, timeout=60)(url, str(scratch), None)
                # An error page or half a file must not reach the cache.
                read(scratch)
            return path
        except (OSError, ValueError) as error:
            failures.append(f"{url} ({error})")
    raise OSError(
        f"Could not download {' or '.join(failures)}. Check the release date and the connection, "
        "or download the files yourself and pass them to read_go."
    )
