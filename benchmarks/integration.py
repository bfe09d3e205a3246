"""Integration and labels beside Harmony, scVI, totalVI, MultiVI and scANVI, each at its own defaults.

Run `python benchmarks/integration.py`. Models and scores are kept in `NETWORKVI_BENCHMARK_CACHE`, so it can
be run in parts: delete its `ours` and `results` after changing the model.
"""

import argparse
import time
from dataclasses import replace
from functools import partial

import _integration_peers as peers
import numpy as np
import pandas as pd
from _common import BATCH_KEYS, DATA, ours, peer, prepare, with_protein_in_obsm
from _integration_cache import remembered, trained
from _integration_data import UNLABELLED, cells, held_out
from _integration_scores import classification, neighbourhoods, scib
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier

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
TRAINING = {
    "adversary": {"adversary": True},
    "no-adversary": {"adversary": False},
    "no-stopping": {"early_stopping": False},
}
MIXING = {"mixing-0": 0, "mixing-2": 2, "mixing-4": 4}
ONE_SEED = ("pca", "peer", "peer-with-our-steps", "scanvi", "scanvi-tutorial")


def shuffled(prior, seed: int):
    """The same graphs with genes swapped at random: every term keeps its size, and every node its degree."""
    rng = np.random.default_rng(seed)

    def swap(wiring):
        return replace(wiring, link_gene=rng.permutation(len(wiring.gene_ids))[wiring.link_gene])

    return type(prior)({modality: swap(wiring) for modality, wiring in prior.items()})


def our_model(name: str, method: str, seed: int):
    """Labels train only the classifier, so one model serves the tasks with and without them."""
    data, variant = cells(name), "ours" if method in ("raw", *MIXING) else method
    options = OPTIONS.get(variant, {})
    if variant == "shuffled":
        options = {"prior": shuffled(ours(name, data).prior, seed), "gene_table": None}
    model = ours(name, data, {"labels_key": "few_labels", "unlabeled_category": UNLABELLED}, **options)
    model, cost = trained(f"ours/{name}-{variant}-{seed}", model, **TRAINING.get(variant, {}))
    if method in MIXING:
        model.mix_batches(MIXING[method])
    return model, cost


def embedded(name: str, method: str, seed: int) -> tuple[np.ndarray, dict[str, float]]:
    """A method's places for the cells, and what they cost."""
    if method in ("pca", "harmony", "harmony-all"):
        data, start = cells(name), time.process_time()
        points = peers.components(data, all_modalities=method == "harmony-all")
        points = points if method == "pca" else peers.harmony(name, data, points, seed)
        return points, {"seconds": time.process_time() - start}
    if method.startswith("peer"):
        model, cost = peers.trained_peer(name)
        return model.get_latent_representation() if method == "peer" else peers.with_our_steps(
            name, model
        ), cost
    model, cost = our_model(name, method, seed)
    return model.get_latent_representation(raw=method == "raw"), cost


def integration(name: str, method: str, seed: int) -> dict[str, float]:
    (points, cost), data = embedded(name, method, seed), cells(name)
    return scib(name, data, points) | neighbourhoods(name, data, points) | cost


def media(method: str, seed: int) -> dict[str, float]:
    return neighbourhoods("media", cells("media"), embedded("media", method, seed)[0])


def mosaic(method: str, seed: int) -> dict[str, float]:
    """A 15-neighbour vote from Hao's batch with only RNA to the one with only protein, and back."""
    data, points = cells("hao"), embedded("hao", method, seed)[0]
    kind = data.obs["cell_type"].to_numpy(str)
    rna, protein = (~data.obs_names.isin(data[other].obs_names) for other in ("prot", "rna"))
    scores = {
        title: KNeighborsClassifier(15).fit(points[known], kind[known]).score(points[asked], kind[asked])
        for title, known, asked in (("to protein", rna, protein), ("to rna", protein, rna))
    }
    return scores | {"mean": np.mean(list(scores.values()))}


def labels(name: str, method: str, seed: int) -> dict[str, float]:
    """With a tenth of the cells labelled, the predictions for the rest."""
    is_peer, obs = method.startswith("scanvi"), cells(name).obs
    model = (
        peers.scanvi(name, as_tutorial=method != "scanvi") if is_peer else our_model(name, method, seed)[0]
    )
    rest = (obs["few_labels"] == UNLABELLED).to_numpy()
    scores = classification(model.predict(soft=True)[rest], obs["cell_type"].to_numpy(str)[rest])
    return scores if is_peer else scores | {"flagged": (model.predict()[rest] == UNLABELLED).mean()}


def novelty(name: str, method: str, seed: int) -> dict[str, float]:
    """A query from another batch, with types that the reference lacks."""
    reference, query = held_out(name)
    model = ours(name if name in BATCH_KEYS else "studies", reference, {"labels_key": "cell_type"})
    model = trained(f"ours/reference-{name}-{seed}", model)[0]
    mapped = trained(f"ours/query-{name}-{seed}", type(model).load_query_data(query, model), max_epochs=40)[0]
    truth, values = query.obs["cell_type"].to_numpy(str), mapped.get_novelty().to_numpy()
    is_new = ~np.isin(truth, reference.obs["cell_type"].to_numpy(str))
    scores = {"auroc": roc_auc_score(is_new, values), "new flagged": (values[is_new] > 1).mean()}
    scores["known flagged"] = (values[~is_new] > 1).mean()
    return scores | classification(mapped.predict(soft=True)[~is_new], truth[~is_new])


def agreement(name: str, method: str, seed: int) -> dict[str, float]:
    """The median correlation of a term's activity between this seed and the next of three."""
    first, second = (
        our_model(name, method, each)[0].get_term_activity().X for each in (seed, (seed + 1) % 3)
    )
    first, second = ((values - values.mean(0)) / values.std(0) for values in (first, second))
    return {"median": np.nanmedian((first * second).mean(0))}


def on_liu(task: str, data, method: str, seed: int, **peer_options: object):
    model = peer("liu", data, **peer_options) if method == "peer" else ours("liu", data)
    return trained(f"{'peers' if method == 'peer' else 'ours'}/{task}-{seed}", model)[0]


def imputation(method: str, seed: int) -> dict[str, float]:
    """Hide the proteins of Liu's last batch; correlate each protein's imputed and hidden counts."""
    data = cells("liu")
    *seen, last = data.obs["batch"].cat.categories
    hidden = (data.obs["batch"] == last).to_numpy()
    truth = data["prot"].X[hidden].toarray()
    data["prot"].X = data["prot"].X.multiply(~hidden[:, None]).tocsr()
    model = on_liu("imputation", data, method, seed)
    options = {"indices": np.flatnonzero(hidden), "transform_batch": seen, "n_samples": 25}
    if method == "peer":
        imputed = model.get_normalized_expression(include_protein_background=True, **options)[1]
    else:
        imputed = model.get_denoised_protein(include_background=True, **options)
    pairs = zip(truth.T, imputed.to_numpy().T, strict=True)
    return {"spearman": np.nanmean([spearmanr(a, b)[0] for a, b in pairs])}


def transfer(method: str, seed: int) -> dict[str, float]:
    """Map Liu's last batch onto the others; label it by the same 15-neighbour vote for every method."""
    data = cells("liu")
    is_query = (data.obs["batch"] == data.obs["batch"].cat.categories[-1]).to_numpy()
    reference, query = data[~is_query].copy(), data[is_query].copy()
    model = on_liu("transfer", reference, method, seed, use_layer_norm="both", use_batch_norm="none")
    mapped = type(model).load_query_data(with_protein_in_obsm(query) if method == "peer" else query, model)
    mapped.train(plan_kwargs={"weight_decay": 0.0}, enable_progress_bar=False)
    vote = KNeighborsClassifier(15).fit(model.get_latent_representation(), reference.obs["cell_type"])
    return {"accuracy": vote.score(mapped.get_latent_representation(), query.obs["cell_type"])}


_ALL = ("pca", "harmony", "peer", "raw", "ours")
TASKS = {
    **{name: (partial(integration, name), (*_ALL, "peer-with-our-steps")) for name in ("kang", "studies")},
    **{name: (partial(integration, name), (*_ALL, "harmony-all")) for name in ("liu", "snare")},
    "pancreas": (partial(integration, "pancreas"), _ALL),
    "snare-all": (partial(integration, "snare-all"), ("harmony", "ours")),
    "media": (media, _ALL),
    "mosaic": (mosaic, ("raw", "ours")),
    **{
        f"labels-{n}": (partial(labels, n), ("scanvi", "scanvi-tutorial", "ours"))
        for n in ("kang", "studies")
    },
    **{f"novelty-{name}": (partial(novelty, name), ("ours",)) for name in ("kang", "wang", "10x", "liu")},
    **{
        f"seeds-{name}": (partial(agreement, name), ("ours",)) for name in ("kang", "studies", "liu", "snare")
    },
    "imputation": (imputation, ("peer", "ours")),
    "transfer": (transfer, ("peer", "ours")),
}


def main() -> None:
    usual = {method for _, methods in TASKS.values() for method in methods}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument(
        "--methods", nargs="+", choices=sorted({*usual, *OPTIONS, *TRAINING, *MIXING, "shuffled"})
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=(0, 1, 2))
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    for task in args.tasks:
        (run, methods), runs = TASKS[task], {}
        for method in [m for m in args.methods or methods if m in methods or m not in usual]:
            for seed in [0] if method in ONE_SEED else args.seeds:
                prepare(seed, args.threads)
                runs[method, seed] = remembered(f"{task}-{method}-{seed}", partial(run, method, seed))
        if runs:
            table = pd.DataFrame(runs).T.groupby(level=0, sort=False).agg(["mean", "std"])
            print(f"\n{task}\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
