"""Kill, terminate and restart runs at random moments: `kills.py FOLDER N_SEEDS ARGUMENT...`.

Each run is a fork of this process, which saves it the imports.
"""

import json
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ["NUMBA_THREADING_LAYER"] = "workqueue"  # Its kernels need no second compilation after a fork.

import anndata
import numpy as np
from tqdm import tqdm

from networkvi import NETWORKVI, report
from networkvi.cli import main

folder, n_seeds, arguments = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
report.umap = lambda latent, seed: latent[:, :2]
# Forks would share tqdm's own lock, and one that is killed with it would block the next.
tqdm.set_lock(threading.RLock())


def start(out):
    run = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(main(["run", "--out", str(out), *arguments]))
    )
    run.start()
    return run


def results(out):
    latent = anndata.read_h5ad(out / "annotated.h5ad").obsm["X_networkvi"]
    files = json.loads((out / "manifest.json").read_text())["files"]
    return latent.tobytes(), (out / "differential_terms.csv").read_bytes(), list(files)


assert main(["run", "--out", str(folder / "warm"), *arguments]) == 0
expected, began = results(folder / "warm"), time.monotonic()
start(folder / "timed").join()
length = time.monotonic() - began

for seed in range(n_seeds):
    rng, out = random.Random(seed), folder / str(seed)
    for attempt, number in enumerate(rng.sample([signal.SIGKILL, signal.SIGTERM], 2) * 2):
        run, delay = start(out), rng.uniform(0, length * 0.6)
        # However slow the machine, the first run of two seeds dies in training, by each of the signals.
        if seed < 2 and not attempt:
            number, delay = [signal.SIGKILL, signal.SIGTERM][seed], 0
            while run.is_alive() and not any(out.glob("checkpoints/*/last.ckpt")):
                time.sleep(0.002)
        time.sleep(delay)
        os.kill(run.pid, number)
        run.join()
        print(seed, number.name, run.exitcode)
        assert run.exitcode in (0, -number, 128 + number), run.exitcode
        if run.exitcode == 0 or (out / "report.html").exists():
            assert results(out) == expected
    (run := start(out)).join()
    assert run.exitcode == 0 and results(out) == expected and not list(out.rglob(".*"))

# On this layer, numba aborts the process if two threads run kernels at once.
model = NETWORKVI.load(folder / "warm/model", anndata.read_h5ad(arguments[0]))
with ThreadPoolExecutor(4) as pool:
    latents = list(pool.map(lambda _: model.get_latent_representation(batch_size=8), range(8)))
assert all(np.array_equal(latent, latents[0]) for latent in latents)
