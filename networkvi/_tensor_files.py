"""Reading saved models and checkpoints without running what they hold."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch


def read_stored(path: Path, *, key: str, newest: int, trusted: bool = False) -> dict[str, Any]:
    """A file of tensors and plain values whose `[key]["format"]` is at most `newest`."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no {path}: pass the folder that the model was saved to.")
    damaged = f"{path} is damaged or incomplete: restore it from a copy."
    if not zipfile.is_zipfile(path):
        raise ValueError(damaged)
    try:
        stored = torch.load(path, map_location="cpu", weights_only=not trusted)
    except pickle.UnpicklingError as error:
        raise ValueError(
            f"{path} holds Python objects that NetworkVI never saves, and opening them could run code. If "
            "you trust its source, pass trusted=True. Models of the published networkvi 0.2 do not load "
            "either way: train anew."
        ) from error
    except (RuntimeError, EOFError) as error:
        raise ValueError(damaged) from error
    if not isinstance(stored, dict) or not isinstance(stored.get(key), dict):
        raise ValueError(
            f"{path} was not saved by this NetworkVI. Models of the published networkvi 0.2 do not load."
        )
    if stored[key]["format"] > newest:
        raise ValueError(
            f"{path} has format {stored[key]['format']}, but this release reads up to {newest}: upgrade."
        )
    return stored
