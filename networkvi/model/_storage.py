"""Saving and loading. A saved model holds tensors and plain values only."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import anndata
import mudata
import numpy as np
import pandas as pd
import torch
from lightning.pytorch.utilities import rank_zero_only

import networkvi
from networkvi._files import atomic_path
from networkvi._stored import read_stored
from networkvi.data._cells import Cells
from networkvi.data._layout import Layout
from networkvi.data._tables import Data
from networkvi.model._core import Core
from networkvi.model._scvi import Manager, parse_device_args
from networkvi.model._wirings import Wirings
from networkvi.module._architecture import Architecture
from networkvi.prior import Wiring

_FORMAT = 1
_SPLITS = ("train_indices_", "validation_indices_", "test_indices_")
Folder = str | os.PathLike[str]


class StorageMixin(Core):
    """`save` and `load`."""

    def save(
        self, dir_path: Folder, prefix: str | None = None, overwrite: bool = False, save_anndata: bool = False
    ) -> None:
        """Write the model, with its prior, to `model.pt` in a folder.

        An earlier file is replaced only once the new one is whole. Of several ranks, only the first writes.

        Parameters
        ----------
        dir_path
            The folder, which is made if need be.
        prefix
            A prefix for the files' names.
        overwrite
            Replace a model that is already there.
        save_anndata
            Also write the data, as `adata.h5ad` or `mdata.h5mu`.
        """
        if rank_zero_only.rank:  # type: ignore[attr-defined]
            return
        path = Path(dir_path) / f"{prefix or ''}model.pt"
        files = _data_files(Path(dir_path), prefix)
        data_path = files[isinstance(self._validate_anndata(), mudata.MuData)] if save_anndata else None
        for target in filter(None, (path, data_path)):
            if target.exists() and not overwrite:
                raise ValueError(f"{target} already exists: pass overwrite=True, or choose another folder.")
        if data_path is not None:
            if self._cells(None).on_disk or self.adata.isbacked:
                raise ValueError(
                    "The data are on disk already: leave out save_anndata, and pass them to load."
                )
            with atomic_path(data_path) as scratch:
                self.adata.copy().write(
                    scratch
                )  # A copy, because writing turns text columns into categories.
        with atomic_path(path) as scratch:
            torch.save(self._to_stored(), scratch)

    @classmethod
    def load(
        cls,
        dir_path: Folder,
        adata: Data | None = None,
        accelerator: str = "auto",
        device: int | str = "auto",
        prefix: str | None = None,
        *,
        trusted: bool = False,
    ) -> Self:
        """Open a saved model. It needs none of the files that its prior came from.

        Parameters
        ----------
        dir_path
            The folder that it was saved to.
        adata
            Its data, aligned by name. By default, those saved with it; without any, pass data to each method.
        accelerator, device
            Where to put it.
        prefix
            The prefix that it was saved with.
        trusted
            Open a file that holds other Python objects, although that can run any code.
        """
        stored = cls._read(dir_path, prefix, trusted)
        if adata is None:
            h5ad, h5mu = _data_files(Path(dir_path), prefix)
            adata = (
                anndata.read_h5ad(h5ad)
                if h5ad.exists()
                else mudata.read_h5mu(h5mu)
                if h5mu.exists()
                else None
            )
        model = cls._from_stored(stored, adata)
        model._move(accelerator, device)
        return model

    @staticmethod
    def load_registry(dir_path: Folder, prefix: str | None = None) -> dict[str, Any]:
        """The scvi-tools registry of a saved model."""
        return StorageMixin._read(dir_path, prefix)["attr_dict"]["registry_"]

    @staticmethod
    def view_setup_args(dir_path: Folder, prefix: str | None = None) -> None:
        """Print the set-up of a saved model."""
        Manager.view_setup_method_args(StorageMixin.load_registry(dir_path, prefix))

    @staticmethod
    def _read(folder: Folder, prefix: str | None = None, trusted: bool = False) -> dict[str, Any]:
        return read_stored(
            Path(folder) / f"{prefix or ''}model.pt", key="networkvi", newest=_FORMAT, trusted=trusted
        )

    def _move(self, accelerator: str, device: int | str) -> None:
        on_gpu = accelerator != "cpu" and isinstance(device, int) and torch.cuda.is_available()
        devices = [device] if on_gpu else device
        self.to_device(parse_device_args(accelerator, devices, "torch", validate_single_device=True)[2])

    def _to_stored(self) -> dict[str, Any]:
        history = {
            name: [frame.index.tolist(), frame[name].tolist()]
            for name, frame in (self.history_ or {}).items()
        }
        ours = {
            "format": _FORMAT,
            "version": networkvi.__version__,
            "layout": _plain(self._layout.to_dict()),
            "architecture": _plain(vars(self.module.architecture)),
            "prior": {name: _tensors(wiring.to_arrays()) for name, wiring in self._prior.items()},
            "frozen": [
                name for name, parameter in self.module.named_parameters() if not parameter.requires_grad
            ],
            "is_query": self._is_query,
            "history": history,
            "splits": _tensors({name: getattr(self, name) for name in _SPLITS}),
        }
        # The other keys are those that scvi-tools' own tools look for.
        return {
            "networkvi": ours,
            "model_state_dict": {name: value.cpu() for name, value in self.module.state_dict().items()},
            "var_names": ours["layout"]["features"],  # type: ignore[index]
            "attr_dict": {"registry_": _plain(self.registry_), "is_trained_": self.is_trained_},
        }

    @classmethod
    def _from_stored(cls, stored: Mapping[str, Any], data: Data | None) -> Self:
        ours = stored["networkvi"]
        layout = Layout.from_dict(ours["layout"])
        if data is not None:
            Cells(data, layout)
        prior = Wirings({name: Wiring.from_arrays(_arrays(arrays)) for name, arrays in ours["prior"].items()})
        with torch.random.fork_rng(devices=[]):
            model = cls.__new__(cls)._assemble(data, layout, prior, Architecture(**ours["architecture"]))
        model.module.load_state_dict(stored["model_state_dict"])
        for name, parameter in model.module.named_parameters():
            parameter.requires_grad_(name not in ours["frozen"])
        model.is_trained_, model._is_query = stored["attr_dict"]["is_trained_"], ours["is_query"]
        model.history_ = {
            name: pd.DataFrame({name: values}, pd.Index(epochs, name="epoch"))
            for name, (epochs, values) in ours["history"].items()
        } or None
        for name, cells in _arrays(ours["splits"]).items():
            setattr(model, name, cells)
        return model


def _data_files(folder: Path, prefix: str | None) -> tuple[Path, Path]:
    return folder / f"{prefix or ''}adata.h5ad", folder / f"{prefix or ''}mdata.h5mu"


def _plain(value: Any) -> Any:
    """The same in built-in types; numpy's scalars would be refused on loading."""
    return json.loads(json.dumps(value, default=lambda item: item.tolist()))


def _tensors(arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: torch.tensor(value)
        if isinstance(value, np.ndarray) and value.dtype != object
        else _plain(value)
        for name, value in arrays.items()
    }


def _arrays(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value.numpy() if isinstance(value, torch.Tensor) else value for name, value in stored.items()
    }
