"""Epoch time and peak memory beside scVI, totalVI and MultiVI.

Run `python benchmarks/speed.py` on a quiet machine. Each model trains in a process of its own, through
`model.train`, with the same cells, batch size and threads. The first epoch, which compiles, is left out.
The two take turns three times, since a shared machine's speed drifts.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context

import numpy as np
import pandas as pd
import torch
from _common import PEERS, QUIET, epoch_timer, load, ours, peak_gib, peer, prepare

N_CELLS = {"kang": None, "liu": 10000, "snare": 3000}
EPOCHS, N_TURNS = 3, 3


def products_ms(model) -> float:
    """The time of a step's large matrix products alone: one forward and two backward for each weight."""
    total = 0.0
    for weight in model.module.parameters():
        if weight.ndim == 2 and weight.numel() > 50_000:
            x, grad = torch.randn(128, weight.shape[0]), torch.randn(128, weight.shape[1])
            times = []
            for _ in range(20):
                start = time.perf_counter()
                _ = x @ weight.data, grad @ weight.data.T, x.T @ grad
                times.append(time.perf_counter() - start)
            total += min(times)
    return 1000 * total


def measure(name: str, is_ours: bool, threads: int) -> dict[str, float]:
    prepare(0, threads)
    data = load(name, N_CELLS[name])
    start = time.perf_counter()
    model = (ours if is_ours else peer)(name, data)
    built, timer = time.perf_counter() - start, epoch_timer()
    # totalVI would otherwise validate each epoch, for its learning-rate scheduler.
    options = {"reduce_lr_on_plateau": False} if name == "liu" and not is_ours else {}
    model.train(max_epochs=EPOCHS, batch_size=128, callbacks=[timer], **QUIET, **options)
    assert torch.get_num_threads() == threads
    epoch = float(np.median(timer.seconds[1:]))
    return {
        "build s": built,
        "epoch s": epoch,
        "step ms": 1000 * epoch / np.ceil(len(model.train_indices) / 128),
        "peak GiB": peak_gib(),
        "products ms": products_ms(model) if is_ours and name == "kang" else np.nan,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    args = parser.parse_args()
    for name in args.data:
        for threads in args.threads:
            with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
                rows = pool.map(measure, repeat(name), [False, True] * N_TURNS, repeat(threads))
                table = pd.DataFrame(rows, [PEERS[name], "NetworkVI"] * N_TURNS)
                table = table.groupby(level=0, sort=False).median()
            faster, memory = (
                table["epoch s"].iloc[0] / table["epoch s"].iloc[1],
                table["peak GiB"].pct_change().iloc[1],
            )
            print(f"\n{name}, {threads} thread(s): {faster:.2f}× as fast, in {1 + memory:.2f}× the memory")
            print(table.round(2), flush=True)


if __name__ == "__main__":
    main()
