"""What a user waits for: from counts to an embedding, with every method at its own defaults.

    python benchmarks/waiting.py [--data NAME ...] [--methods NAME ...] [--threads N ...] [--steps | --two]

Each run has a new process, so `ours` includes reading the ontology. `labelled` also fits its classifier to a
tenth of the cells. `peer` is scVI, totalVI or MultiVI, and takes 5 to 30 minutes.
`--steps` times a step of each encoder beside the peer's instead, in turns. `--two` times two whole runs of
`networkvi demo`, one after the other and then at once, with no setting of threads.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context

import _common as common
import _integration_peers as peers
import numpy as np
from _integration_data import UNLABELLED, cells
from lightning.pytorch.callbacks import LambdaCallback
from threadpoolctl import threadpool_limits

DATA = ("kang-all", "kang", "studies", "pancreas", "liu", "snare")
ENCODERS = {"ours": {}, "dense": {"encoder": "dense"}, "hierarchy": {"hierarchy": True}}
LABELS = {"labels_key": "few_labels", "unlabeled_category": UNLABELLED}
N_TURNS, N_EPOCHS = 5, 3


def model_of(study: str, data, method: str):
    if method == "labelled":
        return common.ours(study, data, LABELS)
    return common.peer(study, data) if method == "peer" else common.ours(study, data, **ENCODERS[method])


def whole_run(name: str, method: str, threads: int) -> str:
    from networkvi import NETWORKVI  # noqa: F401  No method's imports are timed.

    common.prepare(0, threads)
    study, data = name.removesuffix("-all"), cells(name)
    threadpool_limits(threads)
    clock, cpu, parts = time.perf_counter(), time.process_time(), ""
    if method == "harmony":
        embedding = peers.harmony(study, data, peers.components(data), 0)
    else:
        model, marks = model_of(study, data, method), [cpu, time.process_time()]
        timer = LambdaCallback(on_train_end=lambda *_: marks.append(time.process_time()))
        model.train(accelerator="cpu", enable_progress_bar=False, callbacks=[timer])
        embedding = model.get_latent_representation()
        parts = " (building {:.1f}, training {:.1f}, the rest {:.1f})".format(
            *np.diff([*marks, time.process_time()])
        )
    seconds = f"{time.perf_counter() - clock:.1f} s by the clock, {time.process_time() - cpu:.1f} of CPU"
    return f"{seconds}{parts}; kNN {common.knn_accuracy(embedding, data.obs['cell_type']):.3f}"


def step_ms(model) -> float:
    """The mean CPU time of a step, since some do more than others."""
    marks = []

    def mark(trainer, _) -> None:
        marks.append((time.process_time(), trainer.global_step))

    timer = LambdaCallback(on_train_start=mark, on_train_end=mark)
    model.train(max_epochs=N_EPOCHS, batch_size=128, accelerator="cpu", callbacks=[timer], **common.QUIET)
    seconds, n_steps = np.diff(marks, axis=0)[0]
    return 1000 * seconds / n_steps


def two_runs() -> str:
    plain = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}

    def seconds(n_at_once: int) -> float:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            commands = (
                [sys.executable, "-m", "networkvi", "demo", "--out", f"{folder}/{at}"]
                for at in range(n_at_once)
            )
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            runs = [subprocess.Popen(command, env=plain, **quiet) for command in commands]
            if {run.wait() for run in runs} != {0}:
                raise RuntimeError("A run failed.")
        return time.perf_counter() - start

    seconds(1)  # It may compile.
    return f"One after the other {seconds(1) + seconds(1):.0f} s; at once {seconds(2):.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", nargs="+", choices=DATA, default=DATA)
    parser.add_argument("--methods", nargs="+", choices=[*ENCODERS, "labelled", "harmony", "peer"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--steps", action="store_true")
    parser.add_argument("--two", action="store_true")
    args = parser.parse_args()
    if args.two:
        return print(two_runs())
    methods = args.methods or ([*ENCODERS, "peer"] if args.steps else ["ours", "labelled", "harmony", "peer"])
    for name, threads in product(args.data, args.threads):
        if args.steps:
            common.prepare(0, threads)
            models = {method: model_of(name.removesuffix("-all"), cells(name), method) for method in methods}
            turns = [[step_ms(model) for model in models.values()] for _ in range(N_TURNS)]
            found = (f"{method} {ms:.1f} ms" for method, ms in zip(models, np.median(turns, 0), strict=True))
            print(f"{name}, {threads} thread(s): {', '.join(found)}", flush=True)
            continue
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            for method in methods:
                found = pool.submit(whole_run, name, method, threads).result()
                print(f"{name}, {threads} thread(s), {method}: {found}", flush=True)


if __name__ == "__main__":
    main()
