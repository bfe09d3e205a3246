"""Integration, imputation and label transfer beside scVI, totalVI and MultiVI.

Run `python benchmarks/integration.py`. Each finished run is kept in benchmarks/out/integration, so an
interrupted benchmark goes on where it stopped: delete that folder after changing the model.
"""

import argparse
import json
from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
from _common import (
    BATCH_KEYS,
    DATA,
    OUT,
    PEERS,
    QUIET,
    knn_accuracy,
    load,
    ours,
    peer,
    prepare,
    with_protein_in_obsm,
)
from scipy.stats import spearmanr
from sklearn.neighbors import KNeighborsClassifier

EPOCHS, SEEDS = 40, (0, 1, 2)
N_CELLS = {"kang": 5000, "liu": 5000, "snare": 4000}
TASKS = (*PEERS, "imputation", "transfer")
DEFAULT_METHODS = ("peer", "ours", "dense", "shuffled")
# Each departs from the defaults in one option. They run only when named with --methods.
OPTIONS = {
    "dense": {"encoder": "dense"},
    "poe": {"mixing": "product"},
    "mean": {"mixing": "mean"},
    "gate": {"mixing": "gate"},
    "mmd": {"alignment": "mmd"},
    "unaligned": {"alignment": None},
    "string": {"interactions": DATA / "priors/string_v12_human_notextmining.derived.tsv.gz"},
    "tads": {"interactions": DATA / "priors/GM12878_hg38_fine.bed.gz"},
    "collectri": {"interactions": DATA / "priors/collectri_human.csv.gz"},
}
TRAINING = {"adversary": {"adversary": True}, "no-adversary": {"adversary": False}}


def shuffled(prior, seed: int):
    """The same graphs with genes swapped at random: every term keeps its size, and every node its degree."""
    rng = np.random.default_rng(seed)

    def swap(wiring):
        return replace(wiring, link_gene=rng.permutation(len(wiring.gene_ids))[wiring.link_gene])

    return type(prior)({modality: swap(wiring) for modality, wiring in prior.items()})


def trained(name: str, data, method: str, seed: int, **peer_options):
    if method == "peer":
        model = peer(name, data, **peer_options)
    elif method == "shuffled":
        model = ours(name, data, prior=shuffled(ours(name, data).prior, seed), gene_table=None)
    else:
        model = ours(name, data, **OPTIONS.get(method, {}))
    model.train(max_epochs=EPOCHS, batch_size=128, **QUIET, **TRAINING.get(method, {}))
    return model


def scib(latent: np.ndarray, data, batch_key: str) -> dict[str, float]:
    import scanpy as sc
    from scib_metrics.benchmark import Benchmarker

    rna = data if isinstance(data, ad.AnnData) else data["rna"]
    adata = ad.AnnData(rna.X.copy(), obs=data.obs[[batch_key, "cell_type"]], obsm={"z": latent})
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    benchmarker = Benchmarker(adata, batch_key, "cell_type", ["z"], progress_bar=False)
    benchmarker.benchmark()
    row = benchmarker.get_results(min_max_scale=False).loc["z"]
    scores = {"total": row["Total"], "biology": row["Bio conservation"], "batch": row["Batch correction"]}
    return {key: float(value) for key, value in scores.items()} | {
        "knn": knn_accuracy(latent, adata.obs.cell_type)
    }


def integration(name: str, method: str, seed: int) -> dict[str, float]:
    data = load(name, N_CELLS[name], 2000)
    return scib(trained(name, data, method, seed).get_latent_representation(), data, BATCH_KEYS[name])


def imputation(method: str, seed: int) -> dict[str, float]:
    """Hide the proteins of Liu's last batch; correlate each protein's imputed and hidden counts."""
    data = load("liu", N_CELLS["liu"])
    *seen, last = data.obs["batch"].cat.categories
    hidden = (data.obs["batch"] == last).to_numpy()
    truth = data["prot"].X[hidden].toarray()
    data["prot"].X = data["prot"].X.multiply(~hidden[:, None]).tocsr()
    model = trained("liu", data, method, seed)
    options = {"indices": np.flatnonzero(hidden), "transform_batch": seen, "n_samples": 25}
    if method == "peer":
        imputed = model.get_normalized_expression(include_protein_background=True, **options)[1]
    else:
        imputed = model.get_denoised_protein(include_background=True, **options)
    pairs = zip(truth.T, imputed.to_numpy().T, strict=True)
    return {"spearman": float(np.mean([spearmanr(a, b)[0] for a, b in pairs]))}


def transfer(method: str, seed: int) -> dict[str, float]:
    """Map Liu's last batch onto the others; label it by the same 15-neighbour vote for every method."""
    data = load("liu", N_CELLS["liu"])
    is_query = (data.obs["batch"] == data.obs["batch"].cat.categories[-1]).to_numpy()
    reference, query = data[~is_query].copy(), data[is_query].copy()
    model = trained("liu", reference, method, seed, use_layer_norm="both", use_batch_norm="none")
    mapped = type(model).load_query_data(with_protein_in_obsm(query) if method == "peer" else query, model)
    mapped.train(max_epochs=EPOCHS, batch_size=128, plan_kwargs={"weight_decay": 0.0}, **QUIET)
    vote = KNeighborsClassifier(15).fit(model.get_latent_representation(), reference.obs["cell_type"])
    return {"accuracy": float(vote.score(mapped.get_latent_representation(), query.obs["cell_type"]))}


def result(task: str, method: str, seed: int, threads: int) -> dict[str, float]:
    path = OUT / "integration" / f"{task}-{method}-{seed}.json"
    if not path.exists():
        prepare(seed, threads)
        special = {"imputation": imputation, "transfer": transfer}
        scores = special[task](method, seed) if task in special else integration(task, method, seed)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(scores))
        print(task, method, seed, scores, flush=True)
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--methods", nargs="+", choices=sorted({*DEFAULT_METHODS, *OPTIONS, *TRAINING}))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    for task in args.tasks:
        methods = args.methods or (DEFAULT_METHODS if task in PEERS else DEFAULT_METHODS[:2])
        runs = {
            (method, seed): result(task, method, seed, args.threads)
            for method in methods
            for seed in args.seeds
        }
        table = pd.DataFrame(runs).T.groupby(level=0, sort=False).agg(["mean", "std"])
        print(f"\n{task}\n{table.rename({'peer': PEERS.get(task, 'totalVI')}).round(3)}", flush=True)


if __name__ == "__main__":
    main()
