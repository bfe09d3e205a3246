"""The format of `model.pt`, which holds tensors and plain values only."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import networkvi
from networkvi._tensor_files import read_stored, write_stored
from networkvi.data import Layout, Setup
from networkvi.infer._fitted import Fitted
from networkvi.infer._migrations import migrated
from networkvi.module import Architecture, NetworkVAE
from networkvi.prior import Wiring, Wirings

Folder = str | os.PathLike[str]
_FORMAT = 4


class Stored(NamedTuple):
    """What `model.pt` holds. `attributes` are plain values, such as scvi-tools' `registry_`."""

    fitted: Fitted
    history: dict[str, pd.DataFrame]
    splits: dict[str, np.ndarray | None]
    attributes: dict[str, Any]


def model_path(folder: Folder, prefix: str | None = None) -> Path:
    return Path(folder) / f"{prefix or ''}model.pt"


def write_model(stored: Stored, path: Path) -> None:
    """Replace `path` once the new file is whole."""
    module, layout = stored.fitted.module, _plain(asdict(stored.fitted.layout))
    ours = {
        "format": _FORMAT,
        "version": networkvi.__version__,
        "layout": layout,
        "architecture": _plain(vars(module.architecture)),
        "prior": {name: _tensors(wiring.to_arrays()) for name, wiring in stored.fitted.wirings.items()},
        "frozen": [name for name, parameter in module.named_parameters() if not parameter.requires_grad],
        "is_query": stored.fitted.is_query,
        "extras": {name: _tensors(values) for name, values in stored.fitted.extras.items()},
        "history": {name: [f.index.tolist(), f[name].tolist()] for name, f in stored.history.items()},
        "splits": _tensors(stored.splits),
    }
    # The other keys are those that scvi-tools' own tools look for.
    content = {
        "networkvi": ours,
        "model_state_dict": {name: value.cpu() for name, value in module.state_dict().items()},
        "var_names": layout["features"],
        "attr_dict": _plain(stored.attributes),
    }
    write_stored(content, path)


def read_model(path: Path, module_cls: type[NetworkVAE] = NetworkVAE, *, trusted: bool = False) -> Stored:
    """The inverse of :func:`write_model`, for every format up to the present one."""
    content = migrated(read_stored(path, key="networkvi", newest=_FORMAT, trusted=trusted))
    ours = content["networkvi"]
    layout = Layout(**ours["layout"] | {"setup": Setup(**ours["layout"]["setup"])})
    wirings = Wirings({name: Wiring.from_arrays(_arrays(arrays)) for name, arrays in ours["prior"].items()})
    with torch.random.fork_rng(devices=[]):
        module = module_cls(wirings, Architecture(**ours["architecture"]), layout.covariates).eval()
    module.load_state_dict(content["model_state_dict"])
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(name not in ours["frozen"])
    history = {
        name: pd.DataFrame({name: values}, pd.Index(epochs, name="epoch"))
        for name, (epochs, values) in ours["history"].items()
    }
    extras = {name: _arrays(values) for name, values in ours["extras"].items()}
    fitted = Fitted(module, layout, wirings, ours["is_query"], extras)
    return Stored(fitted, history, _arrays(ours["splits"]), content["attr_dict"])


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
