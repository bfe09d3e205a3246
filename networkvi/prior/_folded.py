"""Terms that pruning folded into a child with the same genes."""

import warnings
from collections.abc import Iterable

from networkvi.prior._weighted import WeightedSets
from networkvi.prior._wiring import Wiring


def standing_for(wanted: Iterable[str], wiring: Wiring | WeightedSets) -> list[str]:
    """These IDs, with each folded one replaced by that of the term which stands for it."""
    ids, kept = list(wanted), set(wiring.term_ids)
    for at, id_ in enumerate(ids):
        if id_ in kept or not isinstance(id_, str):
            continue
        # An entry is an ID, followed by its name if it has one.
        for mark in (f"; {id_}; ", f"; {id_} "):
            heirs = [
                t for t, entries in enumerate(wiring.term_folded) if entries and mark in f"; {entries}; "
            ]
            if len(heirs) == 1:
                ids[at], name = wiring.term_ids[heirs[0]], wiring.term_names[heirs[0]]
                warnings.warn(
                    f"In these data {id_!r} has the same genes as {ids[at]!r} ({name}), which stands for it.",
                    stacklevel=4,
                )
                break
    return ids
