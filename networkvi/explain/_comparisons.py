"""From cells and a design to the comparisons of their terms."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from networkvi.data import Cells
from networkvi.explain._design import Design, Strata
from networkvi.explain._network import Network
from networkvi.explain._tally import Tally
from networkvi.explain._terms import Comparison
from networkvi.explain._weights import by_cell
from networkvi.infer import Fitted, Reading, inputs

_PILOT = 256


def comparisons(
    fitted: Fitted, cells: Cells, reading: Reading, design: Design, *, strict: bool
) -> Iterator[tuple[dict[str, Any], Comparison]]:
    """Each comparison that has enough cells. Any other is an error if `strict`, and else a warning."""
    network = Network(fitted.term_encoder(reading.modality), fitted.wirings[reading.modality])
    skipped, failed, n_done = [], set[int | None](), 0
    for level, strata in design.strata():
        tally = _tally(fitted, cells, reading, strata, network)
        for group in design.tested:
            name = design.groups.values[group]
            first, second = design.replicates(strata, tally.n_cells, group)
            if design.is_enough(min(len(first), len(second))):
                n_done += 1
                sides = tally.side(first), tally.side(second), tally.auroc(group, design.reference)
                keys = {"group": name} if design.levels is None else {"within": level, "group": name}
                yield keys, Comparison(network, *sides)
                continue
            small = design.reference if design.is_enough(len(first)) else group
            skipped.append(design.describe(small) + ("" if design.levels is None else f" in {level!r}"))
            if design.levels is None:
                failed.add(small)
    if skipped or not n_done:
        message = design.too_small(list(dict.fromkeys(skipped)) or ["every group"], failed)
        if strict or not n_done:
            raise ValueError(message)
        warnings.warn(message, stacklevel=3)


@torch.inference_mode()
def _tally(fitted: Fitted, cells: Cells, reading: Reading, strata: Strata, network: Network) -> Tally:
    encoder, positions = fitted.module.encoders[reading.modality], strata.positions
    few = positions[:: -(-len(positions) // _PILOT)]
    pilot = [encoder.activity(values) for _, values in inputs(fitted, cells, reading, few)]
    seen = torch.cat(pilot).cpu().numpy() if pilot else np.zeros((1, len(network.kink)))
    tally = Tally(strata, seen, network.kink, network.readings.shape[1])
    for rows, values in inputs(fitted, cells, reading, positions):
        activity = encoder.activity(values).float().cpu().numpy()
        tally.add(strata.of_cell[rows], activity, by_cell(values) @ network.readings)
    return tally
