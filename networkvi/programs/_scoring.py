"""Scoring cells with programs that were found before."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import torch
from anndata import AnnData

from networkvi._memory import check_fits
from networkvi.data import Cells, Inputs, Layout, Scaler, by_cell, scaled_chunks

Decode: TypeAlias = Callable[[Cells, str, np.ndarray], Iterator[tuple[np.ndarray, Inputs]]]
"""Chunks of a modality's decoded inputs, for cells that need not have it."""


class Scoring(NamedTuple):
    """A score is the scaled `features` times `weights`, features × programs, less `offset`."""

    modality: str
    features: list[str]
    ids: list[str]
    scaler: Scaler
    weights: np.ndarray
    offset: np.ndarray
    imputed_offset: np.ndarray
    """NaN for programs that were found without a trained model."""

    @classmethod
    def of(cls, programs: AnnData, model: tuple[Layout, Mapping[str, Scaler]] | None = None) -> Self:
        """The scoring that a result of `discover` holds. Release 0.3 kept its scale in the `model`."""
        about = programs.uns.get("networkvi", {}) if isinstance(programs, AnnData) else {}
        if "features" not in about or "scoring" not in programs.varm:
            raise ValueError(
                "programs must be the AnnData that discover_programs returned, or one read from its .h5ad "
                "file, with its varm and uns."
            )
        modality = str(about["modality"])
        names = np.asarray(about["features"])[np.asarray(about["feature_modality"]) == modality].tolist()
        if "scale" in about:
            scaler, ids = Scaler(modality, len(names)), list(about["scale"]["ids"])
            for name, buffer in scaler.named_buffers():
                buffer.copy_(torch.tensor(np.asarray(about["scale"][name])))
        elif model is not None and names == model[0].features.get(modality):
            scaler, ids = model[1][modality], model[0].ids.get(modality, [])
        else:
            raise ValueError(
                "These programs of release 0.3 need the model that found them. Its score_programs(programs) "
                "gives a copy that needs none."
            )
        # Stored beside the weights, so that choosing some programs chooses their offsets too.
        offsets = np.asarray(programs.varm["offsets"], dtype=np.float32).T
        return cls(modality, names, ids, scaler, np.asarray(programs.varm["scoring"], np.float32).T, *offsets)

    def scale(self) -> dict[str, Any]:
        """What `uns` keeps, so that the programs can be used without their data or model."""
        buffers = {name: buffer.numpy().copy() for name, buffer in self.scaler.named_buffers()}
        return buffers | {"ids": np.array(self.ids or [""] * len(self.features), dtype=object)}

    def sums(self, inputs: Inputs) -> np.ndarray:
        """Cells × programs, before the offset."""
        return by_cell(inputs) @ self.weights

    def read(self, cells: Cells, positions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of scores, each with its cells' indices in `positions`."""
        for rows, inputs in scaled_chunks(cells, self.modality, self.scaler, positions):
            yield rows, self.sums(inputs) - self.offset

    def scores(
        self, cells: Cells, positions: np.ndarray, decode: Decode | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Cells × programs, and which are imputed. Without `decode`, those without the modality are NaN."""
        shape = len(positions), len(self.offset)
        check_fits(
            4.0 * shape[0] * shape[1], f"A result of {shape[0]:,} × {shape[1]:,} scores", "Pass indices=."
        )
        result, lacking = np.full(shape, np.nan, dtype=np.float32), np.ones(shape[0], dtype=bool)
        for rows, chunk in self.read(cells, positions):
            result[rows], lacking[rows] = chunk, False
        if decode is None or not lacking.any() or np.isnan(self.imputed_offset).any():
            return result, np.zeros_like(lacking)
        others = np.flatnonzero(lacking)
        for rows, inputs in decode(cells, self.modality, positions[others]):
            result[others[rows]] = self.sums(inputs) - self.imputed_offset
        return result, lacking

    def scored(
        self, cells: Cells, positions: np.ndarray, programs: AnnData, decode: Decode | None
    ) -> AnnData:
        """The same programs in these cells."""
        return self.with_scores(programs, cells.obs.iloc[positions], *self.scores(cells, positions, decode))

    def with_scores(
        self, programs: AnnData, obs: pd.DataFrame, scores: np.ndarray, is_imputed: np.ndarray
    ) -> AnnData:
        """The same programs with these results of :meth:`scores`. Imputed ones are marked in `obs`."""
        obs = obs.assign(score_imputed=is_imputed) if is_imputed.any() else obs.copy()
        varm = {key: value.copy() for key, value in programs.varm.items()}
        uns = {"networkvi": deepcopy(programs.uns["networkvi"]) | {"scale": self.scale()}}
        return AnnData(scores, obs, _upgraded(programs.var), uns, varm=varm)


def _upgraded(var: pd.DataFrame) -> pd.DataFrame:
    """A copy, with the columns that release 0.3 lacked. It named programs for processes alone."""
    if "kind" in var or "term" not in var:
        return var.copy()
    return var.assign(kind=np.where(var["term"] != "", "process", "unknown"), evidence="", runner_up="")
