"""One rank of a launched job: `python -m networkvi.train._worker FOLDER CALLER_PID`."""

import os
import pickle
import sys
import threading
import time
from pathlib import Path

import cloudpickle
import psutil

from networkvi._files import atomic_path
from networkvi.train._devices import cluster
from networkvi.train._fit import fit
from networkvi.train._job import Outcome


def _end_with(caller: int) -> None:
    """A caller that is killed must leave no rank behind to write checkpoints."""
    try:
        while psutil.Process(caller).status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    finally:
        os._exit(1)


def _main(folder: Path, caller: int) -> None:
    threading.Thread(target=_end_with, args=(caller,), daemon=True).start()
    with (folder / "job").open("rb") as file:
        job = pickle.load(file)
    try:
        outcome = fit(job)
    except (ValueError, TypeError) as error:
        outcome = Outcome({}, {}, error)
    if (rank := cluster().global_rank()) == 0 or outcome.error is not None:
        with atomic_path(folder / f"outcome-{rank}") as scratch:
            scratch.write_bytes(cloudpickle.dumps(outcome))
    if outcome.error is not None:
        os._exit(1)  # A clean exit would wait for ranks that wait for this one.


if __name__ == "__main__":
    _main(Path(sys.argv[1]), int(sys.argv[2]))
