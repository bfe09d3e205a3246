"""The sign of an edge, however its table states it."""

import numpy as np
import pandas as pd

from networkvi.prior._text import first_of, numbers, refuse

_NUMBERS = ("mor",)
_WORDS = ("sign", "mode", "effect", "regulation", "modeofregulation", "interaction", "type", "direction")
_FLAGS = ("isinhibition", "isstimulation", "consensusinhibition", "consensusstimulation")
SIGN_HEADERS = (*_NUMBERS, *_WORDS, *_FLAGS)
_REPRESSES = (
    r"-|[-\N{MINUS SIGN}]\d*[.,]?\d*[1-9]\d*(?:[.,]0+)?|--?\||(?:repress|inhibit|suppress|down|negativ).*"
)
_TRUTH = {"true": True, "t": True, "1": True, "1.0": True, "yes": True}
_TRUTH |= dict.fromkeys(("false", "f", "0", "0.0", "no", ""), False)


def repressing(table: pd.DataFrame, where: str) -> np.ndarray | None:
    """Which rows repress their target; `None` if no column says that any could."""
    if column := first_of(_NUMBERS, table):
        return numbers(table[column], where) < 0
    if "isinhibition" in table:
        inhibits, stimulates, mostly_inhibits, mostly_stimulates = (
            _flag(table, key, where) for key in _FLAGS
        )
        # OmniPath sets both flags where its sources disagree.
        return inhibits & (~stimulates | (mostly_inhibits & ~mostly_stimulates))
    for column in filter(table.__contains__, _WORDS):
        if (found := table[column].str.lower().str.fullmatch(_REPRESSES).to_numpy(bool)).any():
            return found
    return None


def _flag(table: pd.DataFrame, column: str, where: str) -> np.ndarray:
    if column not in table:
        return np.zeros(len(table), dtype=bool)
    values = table[column].str.lower().map(_TRUTH)
    refuse(table[column], values.isna(), where, "True or False")
    return values.to_numpy(bool)
