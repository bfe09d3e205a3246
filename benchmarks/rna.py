"""Build time, accuracy, stability and time to a likelihood, on all of Kang, beside scVI.

Run `python benchmarks/rna.py`. Both models train on the same 90% of the cells, and warm up over a third of
the run, since scVI's default warm-up would leave its ELBO far from its best.
"""

import argparse
import time

import numpy as np
import pandas as pd
from _common import QUIET, epoch_timer, knn_accuracy, load, ours, peer, prepare

EPOCHS = 20


def run(build, adata, seed: int, threads: int):
    """A trained model, and its held-out ELBO by seconds of training."""
    from lightning.pytorch.callbacks import LambdaCallback

    prepare(seed, threads)
    is_held_out = np.random.default_rng(0).random(adata.n_obs) < 0.1
    model, held_out, elbos = build("kang", adata[~is_held_out].copy()), adata[is_held_out].copy(), []

    def evaluate(trainer, plan) -> None:
        plan.module.eval()
        elbos.append(float(model.get_elbo(held_out)))
        plan.module.train()

    callbacks = [timer := epoch_timer(), LambdaCallback(on_train_epoch_end=evaluate)]
    warm_up = {"n_epochs_kl_warmup": EPOCHS // 3}
    model.train(
        max_epochs=EPOCHS, batch_size=128, train_size=1.0, callbacks=callbacks, plan_kwargs=warm_up, **QUIET
    )
    return model, pd.Series(elbos, np.cumsum(timer.seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    prepare(0, threads)
    import networkvi.model  # noqa: F401  # Importing is not building.

    adata = load("kang")
    for data in (adata, load("kang", n_genes=None)):
        start = time.perf_counter()
        wiring = ours("kang", data).prior["rna"]
        print(f"Set up and built in {time.perf_counter() - start:.1f} s: {wiring!r}", flush=True)

    runs = {"scVI": (peer, 0), "NetworkVI": (ours, 0), "NetworkVI, another seed": (ours, 1)}
    models, curves = zip(*(run(build, adata, seed, threads) for build, seed in runs.values()), strict=True)
    target = curves[0].max()
    columns = {
        "kNN accuracy": [
            knn_accuracy(m.get_latent_representation(adata.copy()), adata.obs.cell_type) for m in models
        ],
        "best held-out ELBO": [curve.max() for curve in curves],
        "epochs to scVI's best": [
            1 + curve.reset_index(drop=True).loc[lambda c: c >= target].index.min() for curve in curves
        ],
        "s to scVI's best": [curve.index[curve >= target].min() for curve in curves],
        "s in all": [curve.index[-1] for curve in curves],
    }
    print(pd.DataFrame(columns, list(runs)).round(3).to_string(), flush=True)
    first, second = (model.get_term_activity(adata).to_df() for model in models[1:])
    print(f"Median correlation of a term's activity between seeds: {first.corrwith(second).median():.3f}")


if __name__ == "__main__":
    main()
