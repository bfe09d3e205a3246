"""What set-up leaves out or guesses. Each choice changes the result, and so is a warning."""

import re
import warnings

import numpy as np
from mudata import MuData

from networkvi._messages import listed
from networkvi._modalities import modality_named, record
from networkvi.data._layout import Setup
from networkvi.data._tables import TYPE_COLUMNS, Data, Table, in_memory, named

_HASHTAG = r"hash[-_. ]?tag|sample[-_. ]?tag|(?<![a-z])hto(?![a-z])"
_CONTROLS = {
    # CosMx, Xenium and MERSCOPE's probes that target nothing, spike-ins, and HTSeq's tallies.
    "genes": rf"{_HASHTAG}|^(?:negprb|negative|systemcontrol|falsecode|blank|ercc(?=[-_.]\d{{5}}))[-_. ]?\d+$"
    r"|^(?:negcontrol(?:probe|codeword)|(?:unassigned|deprecated)codeword|intergenic.region)[-_.]"
    r"|^__(?:no_feature|ambiguous|too_low_aqual|not_aligned|alignment_not_unique)$",
    "antibodies": rf"{_HASHTAG}|(?<![a-z])(?:hash|cmo)(?![a-z])",
}


def without_controls(tables: dict[str, Table]) -> dict[str, Table]:
    """Less the hashtags and control probes, and less a modality of nothing else if another is left."""
    kept = {name: table.select(np.flatnonzero(~_is_control(table, name))) for name, table in tables.items()}
    return {name: table for name, table in kept.items() if len(table.columns)} or tables


def _is_control(table: Table, modality: str) -> np.ndarray:
    found = np.zeros(len(table.columns), dtype=bool)
    if pattern := _CONTROLS.get(record(modality).matcher):
        found |= [bool(match) for match in map(re.compile(pattern, re.IGNORECASE).search, table.names)]
    for column in filter(table.var.__contains__, TYPE_COLUMNS):
        labels = [label for label in table.var[column].dropna().unique() if modality_named(label) == "other"]
        # Cell Ranger calls a whole panel "Custom" if it is not told that they are antibodies.
        if not (is_other := table.var[column].isin(labels).to_numpy()).all():
            found |= is_other
    return found


def warn_of_choices(data: Data, setup: Setup, found: dict[str, Table], kept: dict[str, Table]) -> None:
    """Say which modalities were guessed or passed over, and which features of `found` are not `kept`."""
    if isinstance(data, MuData) and not setup.mods:
        fix = "If that is wrong, name the modalities with modalities= (--modalities)."
        used = {table.mod: name for name, table in found.items()}
        for key in data.mod:
            if key not in used:
                warnings.warn(f"mdata[{key!r}] is not modelled. {fix}", stacklevel=5)
            elif modality_named(key) is None:
                warnings.warn(f"mdata[{key!r}] is taken as {used[key]} by its content. {fix}", stacklevel=5)
    for where, table in {table.where: table for table in found.values()}.items():
        columns = [column for other in kept.values() if other.where == where for column in other.columns]
        names = named(in_memory(table.whole_var)).index if table.in_var else table.var.index
        if len(left_out := names.delete(columns)):
            warnings.warn(
                f"{len(left_out):,} of the {len(names):,} features of {where} are not modelled, because "
                f"their name or type marks them as hashtags, controls or another assay: {listed(left_out)}.",
                stacklevel=5,
            )
