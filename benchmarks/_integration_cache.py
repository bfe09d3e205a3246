"""Trained models and scores, kept in `NETWORKVI_BENCHMARK_CACHE`: by default a folder in the user's cache."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import pooch

CACHE = Path(os.environ.get("NETWORKVI_BENCHMARK_CACHE") or pooch.os_cache("networkvi-benchmarks"))


def trained(folder: str, model, **options: object):
    """The model trained to its own end, and the CPU seconds and epochs that it took."""
    path = CACHE / folder
    if not (path / "cost.json").exists():
        start = time.process_time()
        model.train(enable_progress_bar=False, **options)
        cost = {"seconds": time.process_time() - start, "epochs": len(model.history["elbo_train"])}
        model.save(str(path), overwrite=True)
        (path / "cost.json").write_text(json.dumps(cost))
    return type(model).load(str(path), model.adata), json.loads((path / "cost.json").read_text())


def remembered(name: str, compute: Callable[[], dict[str, float]]) -> dict[str, float]:
    path = CACHE / "results" / f"{name}.json"
    if not path.exists():
        scores = {key: float(value) for key, value in compute().items()}
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(scores))
        print(name, {key: round(value, 3) for key, value in scores.items()}, flush=True)
    return json.loads(path.read_text())
