"""One HTML file for exploring a comparison."""

import base64
import gzip
import html
import json
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from networkvi._files import atomic_path

if TYPE_CHECKING:
    from networkvi.model import NETWORKVI


def report(
    model: "NETWORKVI",
    path: str | os.PathLike[str],
    *,
    groupby: str,
    group2: Any = None,
    sample_key: str | None = None,
    embedding: ArrayLike | None = None,
    title: str = "NetworkVI report",
) -> pd.DataFrame:
    """Compare groups in each modality, and write one HTML file that needs no network or server.

    It has a UMAP and a searchable table of terms. A click on a term shows its genes, its activity on the
    UMAP and its place in the ontology. The file's size is bounded: it holds a sample of the cells, and
    the strongest terms of each group.

    Parameters
    ----------
    model
        A trained model, with its data.
    path
        The file to write. An earlier one is replaced only once the new one is whole.
    groupby, group2, sample_key
        As in :meth:`~networkvi.model.NETWORKVI.differential_terms`.
    embedding
        Each cell's place, `(n_cells, 2)`, such as `adata.obsm["X_umap"]`. By default, a new UMAP.
    title
        The page's heading.

    Returns
    -------
    The whole table of differential terms, with a `modality` column.
    """
    places = None if embedding is None else np.asarray(embedding, dtype=float)
    if places is not None:
        shape = (model.adata.n_obs, 2)
        if places.shape != shape or not np.isfinite(places).all():
            raise ValueError(f"embedding has shape {places.shape}: pass finite values of shape {shape}.")
    comparison = {"groupby": groupby, "group2": group2, "sample_key": sample_key}
    table = compare(model, comparison)
    write_page(model, table, comparison, places, title, path)
    return table


def compare(model: "NETWORKVI", comparison: dict[str, Any]) -> pd.DataFrame:
    """The differential terms of every modality that has terms, and enough cells on both sides."""
    tables, errors = {}, {}
    for modality, wiring in model.prior.items():
        if len(wiring.term_ids):
            try:
                tables[modality] = model.differential_terms(**comparison, modality=modality)
            except ValueError as error:
                errors[modality] = error
    if not tables:
        raise next(iter(errors.values()), ValueError("The model has no terms: see model.prior.matches."))
    for modality, reason in errors.items():
        warnings.warn(f"The {modality} terms are left out. {reason}", stacklevel=3)
    return pd.concat(tables, names=["modality", None]).reset_index(0).reset_index(drop=True)


def write_page(
    model: "NETWORKVI",
    table: pd.DataFrame,
    comparison: dict[str, Any],
    embedding: np.ndarray | None,
    title: str,
    path: str | os.PathLike[str],
    *,
    warned: Sequence[str] = (),
) -> None:
    """Write the report of a table that :func:`compare` gave. `warned` holds the run's warnings."""
    # Here, because it imports torch and the other plots do not.
    from networkvi.report._payload import payload

    shown = payload(model, table, comparison, embedding) | {"warnings": list(warned)}
    content = json.dumps(shown, separators=(",", ":"), allow_nan=False)
    page, style, script = (
        Path(__file__).with_name(f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    # As base64, no label can end the element that holds it.
    data = base64.b64encode(gzip.compress(content.encode(), 6, mtime=0)).decode()
    parts = {"title": html.escape(title), "style": style, "script": script, "data": data}
    with atomic_path(path) as scratch:
        scratch.write_text(re.sub(r"\{\{(\w+)\}\}", lambda slot: parts[slot[1]], page), "utf-8", "replace")
