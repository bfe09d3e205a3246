"""What a checkpoint notes of its run, so that it is never taken for another's."""

import json
from typing import Any

import numpy as np

from networkvi._files import fingerprint
from networkvi.train._job import Job

_BLOCK = 2048
_EDGES = ("link_feature", "link_gene", "pair_source", "pair_target", "edge_source", "edge_target")


def outline(job: Job) -> str:
    """Names, shapes and the split. Stored checkpoints hold this digest, so it must never change."""
    layout = job.cells.layout
    shapes = {name: list(value.shape) for name, value in job.module.state_dict().items()}
    counts = (
        job.cells.counts(name, job.train[:64]).data.astype("<f4").tobytes() for name in job.cells.matrices
    )
    about = [layout.features, layout.categories, shapes, job.batch_size]
    return fingerprint(about, job.train.astype("<i8").tobytes(), *counts)


def problem(job: Job) -> dict[str, Any]:
    """The data and the model, by the names that an error gives them."""
    cells, wirings = job.cells, job.wirings.values()
    counts = []
    for start in range(0, len(cells), _BLOCK):
        for name in cells.matrices:
            block = cells.counts(name, np.arange(start, min(start + _BLOCK, len(cells))))
            counts.append(_digest("<i4", block.indptr, block.indices) + _digest("<f4", block.data))
    # In half precision, because platforms differ in the last digits of what they compute.
    weights = (weight for wiring in wirings for weight in (wiring.link_weight, wiring.pair_weight))
    edges = (getattr(wiring, name) for wiring in wirings for name in _EDGES)
    found = {
        "counts": fingerprint(counts),
        "batch or covariate values": _digest("<i4", cells.codes) + _digest("<f2", cells.values),
        "protein panels": cells.layout.off_panel,
        "prior": _digest("<i4", *edges) + _digest("<f2", *weights),
    }
    if job.start.is_warm and not job.start.epochs:
        parameters = dict(job.module.named_parameters())
        frozen = {name: value for name, value in parameters.items() if not value.requires_grad}
        found["unfrozen"] = sorted(parameters.keys() - frozen.keys())
        found["reference"] = _digest("<f4", *(value.cpu().numpy() for value in frozen.values()))
    return _plain(found | vars(job.module.architecture))


def options(job: Job) -> dict[str, Any]:
    """How the run is steered."""
    stopping = job.stopping and vars(job.stopping)
    steering = {"seed": job.seed, "adversary": job.adversary, "early stopping": stopping}
    return _plain(steering | vars(job.schedule))


def _digest(dtype: str, *arrays: np.ndarray) -> str:
    return fingerprint(*(array.astype(dtype).tobytes() for array in arrays))


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(values, default=lambda item: item.tolist()))
