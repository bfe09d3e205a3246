"""What anndata reads but cannot write, mended before training."""

import io
from collections.abc import Iterator, Mapping
from typing import Any

import h5py
import pandas as pd
from anndata.io import write_elem
from mudata import MuData

from networkvi.data import Data, named


def make_writable(data: Data) -> dict[str, str]:
    """Mend the tables in place, and refuse now what could still not be written later.

    Gives the new names of the `obs` columns that were renamed.
    """
    renamed: dict[str, str] = {}
    for part in (*(data.mod.values() if isinstance(data, MuData) else ()), data):
        renamed |= _mend(part.obs)
        others = {"obsm": part.obsm, "varm": part.varm}
        if (raw := getattr(part, "raw", None)) is not None:
            others["raw"] = {"var": raw.var, "varm": raw.varm}
        for frame in (part.var, *_frames(part.uns), *_frames(others)):
            _mend(frame)
        with h5py.File(io.BytesIO(), "w") as trial:
            for name, value in {"obs": part.obs, "var": part.var, "uns": dict(part.uns)}.items():
                try:
                    write_elem(trial, name, value)
                except Exception as error:
                    raise ValueError(
                        f"The input's {name} could not be written with the results ({error}): remove that "
                        "entry."
                    ) from error
    return renamed


def _frames(values: Mapping[str, Any]) -> Iterator[pd.DataFrame]:
    for value in values.values():
        if isinstance(value, pd.DataFrame):
            yield value
        elif isinstance(value, Mapping):
            yield from _frames(value)


def _mend(frame: pd.DataFrame) -> dict[str, str]:
    if (indexed := named(frame)) is not frame:
        frame.index = indexed.index
        del frame["_index"]
    # `_index` is a reserved name, and a slash would start a group.
    names = {name: _free_name(name, frame) for name in frame.columns}
    frame.columns = pd.Index([names[name] for name in frame.columns], dtype=object)
    name = frame.index.name
    if "/" in str(name) or (name in frame and list(frame[name]) != list(frame.index)):
        frame.index = frame.index.rename(None)
    for name, column in frame.select_dtypes(object).items():
        if column.isna().any() or pd.api.types.infer_dtype(column) != "string":
            is_mixed = (plain := column.infer_objects()).dtype == object
            frame[name] = plain.map(str, na_action="ignore").astype("category") if is_mixed else plain
    return {str(old): new for old, new in names.items() if str(old) != new}


def _free_name(name: Any, frame: pd.DataFrame) -> str:
    new = "index_" if name == "_index" else str(name).replace("/", "_")
    while new != name and new in frame:
        new += "_"
    return new
