"""One command for a machine with a GPU: checks its results against the CPU's, then times it beside the peers.

    python benchmarks/gpu.py [--accelerator cuda|mps|cpu] [--data NAME ...]

It prints two Markdown tables. Without the folder `NETWORKVI_TEST_DATA` it takes cells drawn from the
bundled example. Each timing has a process of its own, and leaves out the first epoch.
"""

import argparse
import copy
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from unittest import mock

import _common as common
import numpy as np
import torch

import networkvi as nvi
from networkvi.data import Loader, Tiles
from networkvi.parallel import WrappedModel

TOLERANCE = 1e-3
EPOCHS = 4


def cells(name: str, n_cells: int | None):
    if name != "example":
        return common.load(name, n_cells)
    adata = nvi.datasets.ifnb()
    adata = adata[np.random.default_rng(0).integers(adata.n_obs, size=n_cells or 20_000)].copy()
    adata.obs_names_make_unique()
    return adata


def study(name: str) -> str:
    return "kang" if name == "example" else name


def gradient(module, batch) -> torch.Tensor:
    """The loss, then all its derivatives. The noise is a constant, since devices draw it differently."""
    module.zero_grad()
    with mock.patch("torch.randn_like", lambda like: torch.full_like(like, 0.3)):
        loss = WrappedModel(module)(batch, adversary_weight=1.0)["loss"].sum()
    loss.backward()
    grads = (torch.zeros_like(p) if p.grad is None else p.grad for p in module.parameters())
    return torch.cat([part.flatten() for part in (loss.detach(), *grads)]).cpu()


def distance(found, wanted) -> float:
    found, wanted = np.asarray(found), np.asarray(wanted)
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def check(name: str, accelerator: str) -> dict[str, float]:
    """How far each result on the device is from the CPU's, as a share of its size."""
    common.prepare(0, torch.get_num_threads())
    model = common.ours(study(name), cells(name, 1000))
    model.train(3, accelerator="cpu", **common.QUIET)
    loader, device = Loader(model._cells(None), np.arange(128), 128), torch.device(accelerator)  # noqa: SLF001
    wanted, there = gradient(model.module, next(iter(loader))), copy.deepcopy(model.module).to(device)
    batches = {"fixed": Tiles(loader, device, 1e9)} | ({} if accelerator == "mps" else {"sparse": loader})
    found = {}
    for step, batch in batches.items():
        values = gradient(there, next(iter(batch)))
        found[f"loss, {step} step"] = distance(values[:1], wanted[:1])
        found[f"gradient, {step} step"] = distance(values[1:], wanted[1:])
    if accelerator != "mps":  # Apple's GPU only trains.
        programs = model.discover_programs()
        results = {
            "embedding": model.get_latent_representation,
            "term activity": lambda: model.get_term_activity().X,
            "program scores": lambda: model.score_programs(programs).X,
        }
        on_cpu = {title: result() for title, result in results.items()}
        model.to_device(device)
        found |= {title: distance(result(), on_cpu[title]) for title, result in results.items()}
    return found


def measure(name: str, method: str, batch_size: int, accelerator: str, n_cells: int | None) -> dict[str, str]:
    common.prepare(0, torch.get_num_threads())
    data, timer, is_peer = cells(name, n_cells), common.epoch_timer(), method in common.PEERS.values()
    model = (common.peer if is_peer else common.ours)(study(name), data)
    options = {} if is_peer else {"fixed_shapes": method.endswith("fixed")}
    if method == "totalVI":
        options["reduce_lr_on_plateau"] = False  # Or it would validate each epoch.
    options |= {"batch_size": batch_size, "accelerator": accelerator, "callbacks": [timer]}
    model.train(max_epochs=EPOCHS, **options, **common.QUIET)
    row = {"cells a second": f"{len(model.train_indices) / np.median(timer.seconds[1:]):,.0f}"}
    row["peak GiB"] = f"{peak_bytes(accelerator) / 2**30:.2f}"
    jobs = {"latent space, s": model.get_latent_representation}
    if not is_peer:
        jobs |= {"term activity, s": model.get_term_activity, "programs, s": model.discover_programs}
    for title, job in jobs.items():
        job(indices=np.arange(300))  # Compiles and warms up.
        start = time.perf_counter()
        job()
        row[title] = f"{time.perf_counter() - start:.2f}"
    return row


def peak_bytes(accelerator: str) -> int:
    """On CUDA, of torch's tensors; on Apple's GPU, what its driver holds; else of the whole process."""
    if accelerator == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return torch.cuda.max_memory_allocated() if accelerator == "cuda" else torch.mps.driver_allocated_memory()


def print_row(*values: object, is_head: bool = False) -> None:
    print("\n" * is_head + "| " + " | ".join(map(str, values)) + " |", flush=True)
    if is_head:
        print("|---" * len(values) + "|")


def main() -> None:
    present = torch.accelerator.current_accelerator(check_available=True)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--accelerator", choices=["cuda", "mps", "cpu"], default=present and present.type)
    default = list(common.PEERS) if common.DATA.is_dir() else ["example"]
    parser.add_argument("--data", nargs="+", choices=[*common.PEERS, "example"], default=default)
    parser.add_argument("--cells", type=int, help="time a random sample of this many cells")
    args = parser.parse_args()
    if (accelerator := args.accelerator) is None:
        parser.error("torch sees no GPU. To try this script without one, pass --accelerator cpu.")
    print(
        f"{torch.cuda.get_device_name() if accelerator == 'cuda' else accelerator}, torch {torch.__version__}"
    )

    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        print_row("Data", "Result", "Distance from the CPU's", is_head=True)
        for name in args.data:
            for title, value in pool.submit(check, name, accelerator).result().items():
                print_row(name, title, f"{value:.1e}")
                if not value <= TOLERANCE:
                    sys.exit(f"That is over {TOLERANCE}, so no timing would mean anything. Please report it.")

        columns = ["cells a second", "peak GiB", "latent space, s", "term activity, s", "programs, s"]
        print_row("Data", "Batch size", "Model", *columns, is_head=True)
        ours = ["NetworkVI, sparse"] * (accelerator != "mps") + ["NetworkVI, fixed"]
        for name in args.data:
            for size in (128, 1024):
                for method in (common.PEERS[study(name)], *ours):
                    row = pool.submit(measure, name, method, size, accelerator, args.cells).result()
                    print_row(name, size, method, *(row.get(column, "") for column in columns))


if __name__ == "__main__":
    main()
