"""The data that ships with the package."""

import json
from importlib.resources import files

import pandas as pd

_FOLDER = files("networkvi.prior") / "snapshot"


def about() -> dict[str, str]:
    """The snapshot's release dates, genome build and credits."""
    return json.loads((_FOLDER / "about.json").read_text(encoding="utf-8"))


def table(name: str) -> pd.DataFrame:
    """The `terms`, `genes` or `mouse` as strings, or the `annotations`, which name rows of the first two."""
    dtype = {"gene": "int32", "term": "int32", "evidence": "category"} if name == "annotations" else object
    with (_FOLDER / f"{name}.tsv.gz").open("rb") as file:
        return pd.read_csv(file, sep="\t", compression="gzip", dtype=dtype, na_filter=False)
