"""Official releases of the Gene Ontology."""

import hashlib
import re
from pathlib import Path

from networkvi._files import atomic_path
from networkvi.prior._text import PathLike, read_lines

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
    return (
        _fetch([f"{base}/ontology/go-basic.obo"], folder / "go-basic.obo"),
        _fetch([f"{base}/{name}" for name in _ANNOTATIONS[organism]], folder / f"{organism}.gaf.gz"),
    )


def _fetch(urls: list[str], path: Path) -> Path:
    import pooch

    if path.exists():
        return path
    failures = []
    for url in urls:
        try:
            with atomic_path(path) as scratch:
                pooch.HTTPDownloader(progressbar=True, timeout=60)(url, str(scratch), None)
                # An error page or half an archive must not reach the cache.
                for _ in read_lines(scratch):
                    pass
            return path
        except (OSError, ValueError) as error:
            failures.append(f"{url} ({error})")
    raise OSError(
        f"Could not download {' or '.join(failures)}. Check the release date and the connection, "
        "or download the files yourself and pass them to read_go."
    )
