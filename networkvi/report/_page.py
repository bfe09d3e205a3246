"""One HTML file for exploring an analysis."""

import base64
import gzip
import html
import json
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from networkvi._files import atomic_path

if TYPE_CHECKING:
    from anndata import AnnData

    from networkvi.model import NETWORKVI
    from networkvi.prior import Collection
    from networkvi.report._analysis import Analysis

_FOLDER = Path(__file__).parent


def report(
    model: "NETWORKVI",
    path: str | os.PathLike[str],
    *,
    groupby: str,
    group2: Any = None,
    sample_key: str | None = None,
    embedding: ArrayLike | None = None,
    title: str = "NetworkVI report",
    within: str | None = None,
    covariate_keys: str | Sequence[str] | None = None,
    interaction: str | None = None,
    trend: bool | None = None,
    all_genes: bool = False,
    priors: "Mapping[str, Collection] | None" = None,
    programs: "AnnData | bool" = True,
    obs_keys: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Compare groups in each modality, and write one HTML file that needs no network or server.

    It opens on a summary, which leads to each group, term, program and gene. Its size is bounded, so that it
    can be mailed. See :ref:`html-report`.

    Parameters
    ----------
    model
        A trained model, with its data.
    path
        The file to write. An earlier one is replaced only once the new one is whole.
    groupby, group2, sample_key, within, covariate_keys, interaction, trend, all_genes
        As in :meth:`~networkvi.model.NETWORKVI.differential_terms`.
    embedding
        Each cell's place, `(n_cells, 2)`, such as `adata.obsm["X_umap"]`. By default, a new UMAP.
    title
        The page's heading.
    priors
        Further collections by name, such as `{"Hallmark": "h.all.gmt"}`, to test on the first modality.
    programs
        A result of :meth:`~networkvi.model.NETWORKVI.discover_programs`, or `False` for none. By default they
        are found anew, unless the data are too small.
    obs_keys
        The `obs` columns that can colour the map, beside the groups. By default, up to 30 that hold numbers
        or few categories. The file holds their values, so pass `[]` to keep them private.

    Returns
    -------
    The whole table of differential terms, with a `modality` column, and with `priors` a `prior` column.
    """
    from networkvi.data import obs_column

    places = None if embedding is None else np.asarray(embedding, dtype=float)
    if places is not None:
        shape = (model.adata.n_obs, 2)
        if places.shape != shape or not np.isfinite(places).all():
            raise ValueError(f"embedding has shape {places.shape}: pass finite values of shape {shape}.")
    obs_keys = [obs_keys] if isinstance(obs_keys, str) else obs_keys
    for key in [] if obs_keys is None else obs_keys:
        obs_column(model.adata, key)  # Refuses a wrong name before the work begins.
    design = {"within": within, "covariate_keys": covariate_keys, "interaction": interaction, "trend": trend}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        tested = {"all_genes": all_genes, "priors": priors, "programs": _programs(model, programs)}
        analysis = analyse(model, groupby, group2, sample_key, **tested, **design)
    for each in caught:
        warnings.warn(each.message, stacklevel=2)
    warned = [str(each.message) for each in caught if each.category is UserWarning]
    map_name = "UMAP" if places is None else "Map"
    write_page(model, analysis, places, title, path, warned=warned, obs_keys=obs_keys, map_name=map_name)
    return analysis.table


def _programs(model: "NETWORKVI", given: "AnnData | bool") -> "AnnData | None":
    from networkvi.programs import TooLittle

    if not isinstance(given, bool):
        return given
    try:
        return model.discover_programs() if given else None
    except TooLittle:
        return None


def analyse(model: "NETWORKVI", *arguments: Any, **options: Any) -> "Analysis":
    """`_analysis.analyse`, which is imported only now, because it imports torch and the plots do not."""
    from networkvi.report import _analysis

    return _analysis.analyse(model, *arguments, **options)


def write_page(
    model: "NETWORKVI",
    analysis: "Analysis",
    embedding: np.ndarray | None,
    title: str,
    path: str | os.PathLike[str],
    *,
    warned: Sequence[str] = (),
    obs_keys: Sequence[str] | None = None,
    clustered: bool = False,
    map_name: str = "UMAP",
) -> None:
    """Write the report. `warned` holds the run's warnings; `clustered` says that the run made the groups."""
    from networkvi.report._payload import payload

    shown = payload(model, analysis, embedding, obs_keys, warned, clustered, map_name)
    content = json.dumps(shown, separators=(",", ":"), allow_nan=False)
    parts = {
        "title": html.escape(title),
        "style": (_FOLDER / "report.css").read_text("utf-8"),
        "script": _script(),
        # As base64, no label can end the element that holds it.
        "data": base64.b64encode(gzip.compress(content.encode(), 6, mtime=0)).decode(),
    }
    page = (_FOLDER / "report.html").read_text("utf-8")
    with atomic_path(path) as scratch:
        scratch.write_text(re.sub(r"\{\{(\w+)\}\}", lambda slot: parts[slot[1]], page), "utf-8", "replace")


def _script() -> str:
    """The script's modules as one. Their top-level names are distinct, so only the imports have to go."""
    modules = (path.read_text("utf-8") for path in sorted((_FOLDER / "script").glob("*.js")))
    return re.sub(r"^(?:import [^;]*;\n|export )", "", "\n".join(modules), flags=re.M)
