"""All that rests on scvi-tools' private names."""

from dataclasses import asdict
from typing import Any

import numpy as np
import rich.pretty  # noqa: F401  # scvi-tools prints its registry with this, but does not import it.
from mudata import MuData
from scvi import REGISTRY_KEYS
from scvi.data import AnnDataManager
from scvi.model._utils import get_max_epochs_heuristic as get_max_epochs_heuristic
from scvi.model.base._de_core import _de_core

from networkvi._modalities import MODALITIES, record
from networkvi.data import RAW, Cells, Data, Layout

de_core = _de_core


class Manager(AnnDataManager):
    """A layout, shown as scvi-tools' registry. Unlike its parent, it writes nothing into the data."""

    def __init__(self, data: Data | None, layout: Layout, model_name: str = "NETWORKVI") -> None:
        method = "setup_mudata" if layout.setup.mods else "setup_anndata"
        about = {"model_name": model_name, "setup_method_name": method, "setup_args": asdict(layout.setup)}
        super().__init__(setup_method_args=about)
        self.adata, self.layout = data, layout
        fields = {}
        for modality, names in layout.features.items():
            kind, layer = record(modality), layout.setup.layers.get(modality)
            in_obsm = layout.setup.obsm_keys.get(modality)
            where = ("obsm", in_obsm) if in_obsm else ("layers" if layer else "X", layer)
            where = ("raw.X", None) if where[1] == RAW else where
            fields[kind.registry_key] = _field(*where, {"column_names": names}, {kind.size_key: len(names)})
            if isinstance(data, MuData) and modality in layout.setup.mods:
                fields[kind.registry_key]["data_registry"]["mod_key"] = layout.setup.mods[modality]
        batches, key = layout.categories[0], layout.setup.batch_key
        sizes = {"n_batch": len(batches), "n_cells": 0 if data is None else data.n_obs}
        sizes |= {
            "n_extra_categorical_covs": len(layout.categories) - 1,
            "n_extra_continuous_covs": len(layout.moments),
        }
        fields[REGISTRY_KEYS.BATCH_KEY] = _field(
            "obs", key, {"categorical_mapping": batches, "original_key": key}, sizes
        )
        self._registry["field_registries"] = fields

    def get_from_registry(self, registry_key: str) -> Any:
        """Batch codes, or a modality's counts aligned to the model."""
        cells = Cells(self.adata, self.layout, quiet=True)
        if registry_key == REGISTRY_KEYS.BATCH_KEY:
            return cells.codes[:, :1]
        modality = {kind.registry_key: name for name, kind in MODALITIES.items()}[registry_key]
        return cells.counts(modality, np.arange(len(cells)))

    def transfer_fields(self, adata_target: Data) -> "Manager":
        """The same view of other data, which are checked against the layout."""
        Cells(adata_target, self.layout)
        return Manager(adata_target, self.layout, self.registry["model_name"])

    def validate(self) -> None:
        """Nothing to do: every read checks the data."""


def _field(attribute: str, key: object, state: dict[str, Any], sizes: dict[str, int]) -> dict[str, Any]:
    return {
        "data_registry": {"attr_name": attribute, "attr_key": key},
        "state_registry": state,
        "summary_stats": sizes,
    }
