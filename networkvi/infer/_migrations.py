"""What earlier releases stored, brought to the present format as it is read.

Each step takes the content of a `model.pt` and changes it in place. `tests/model/stored` pins the results.
"""

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from networkvi._modalities import record
from networkvi._tensor_files import read_stored
from networkvi.data import Cells, gene_weights
from networkvi.infer._fitted import ACTIVITIES, Fitted

Content = dict[str, Any]

_EARLIER_NETWORK: Content = {"hierarchy": True, "depth_free": False}
"""Before format 3, terms read their children, and proteins and peaks reached them with their depth."""


def migrated(content: Content) -> Content:
    """The content of a `model.pt` of any format, in the present one."""
    ours = content["networkvi"]
    if ours["format"] == 1:
        ours["extras"] = {}
    if ours["format"] == 2:
        _keep_activities(content)
    if ours["format"] < 3:
        ours["architecture"] |= _EARLIER_NETWORK
        ours["extras"]["novelty"] = ours["extras"].pop("misfit", {})
        # Genes and peaks that share a matrix are found by their names.
        ours["layout"]["setup"].pop("split", None)
        if "geometry" not in ours["extras"]:
            ours["extras"] |= _identity_embedding(ours["architecture"]["n_latent"])
    if ours["format"] < 4:
        ours["architecture"]["narrow_peaks"] = False
    return content


def _identity_embedding(n: int) -> Content:
    """The embedding of format 1, and of the queries of such models, is `z` itself."""
    empty = {"centres": (0, n), "targets": (0, n), "spreads": (0, n, n), "shifts": (1, 0, n), "widths": (0,)}
    correction = {name: torch.zeros(shape) for name, shape in empty.items()}
    return {
        "geometry": {"hinges": torch.zeros(n + 1, 0), "axes": torch.eye(n), "centre": torch.zeros(n)},
        "correction": correction | {"sizes": torch.zeros(0).long(), "damping": torch.eye(n)},
        "mixing": {"strength": 1.0, "n_fixed": sys.maxsize},
    }


def _keep_activities(content: Content) -> None:
    """Format 2 read activities beside the network: from depth-free inputs, and for RNA through a table."""
    ours, state = content["networkvi"], content["model_state_dict"]
    for modality in ours["prior"]:
        table = ours["extras"].pop(f"term_weights.{modality}", {})
        if table:
            # The table gave standardised activities, and the encoder now standardises what it gives.
            mean, sd = (state[f"encoders.{modality}.activity_{name}"] for name in ("mean", "sd"))
            table["weight"] = table["weight"] * sd.repeat_interleave(table["start"].diff())
            table["offset"] = table["offset"] * sd - mean
        if table or not record(modality).is_genes:
            ours["extras"][ACTIVITIES + modality] = table


def for_checkpoint(
    fitted: Fitted, cells: Cells, measured: Mapping[str, np.ndarray], folder: Path | None
) -> Fitted:
    """The model that can resume this folder's run. One that began on an earlier network ends on it."""
    architecture = fitted.module.architecture
    if folder is None or not (folder / "last.ckpt").exists() or not architecture.narrow_peaks:
        return fitted
    about = read_stored(folder / "last.ckpt", key="networkvi", newest=sys.maxsize)["networkvi"]
    then = about["fingerprint"] if about["format"] > 1 else {}
    if then.get("narrow_peaks"):
        return fitted
    architecture = replace(architecture, narrow_peaks=False)
    if then.get("depth_free"):
        module = type(fitted.module)(fitted.wirings, architecture, fitted.layout.covariates).eval()
        # Only the shapes matter, and those of bridges follow from the cells.
        module.load_state_dict(fitted.module.state_dict() | module.state_dict())
        for name, parameter in module.named_parameters():
            parameter.requires_grad_(fitted.module.get_parameter(name).requires_grad)
        return replace(fitted, module=module)
    mixing = "mean" if architecture.mixing == "auto" else architecture.mixing
    architecture = replace(architecture, mixing=mixing, **_EARLIER_NETWORK)
    module = type(fitted.module)(fitted.wirings, architecture, fitted.layout.covariates)
    earlier = replace(fitted, module=module.eval())
    earlier.calibrate(cells, measured)
    for modality, encoder in module.encoders.items():
        table = {}
        if encoder.terms is not None and record(modality).is_genes:
            matrix = gene_weights(fitted.wirings[modality], encoder.scaler, cells, measured[modality])
            offset = np.zeros(matrix.shape[0], dtype=np.float32)
            table = {"weight": matrix.data, "gene": matrix.indices, "start": matrix.indptr, "offset": offset}
        earlier = earlier.with_extra(ACTIVITIES + modality, table)
    return earlier
