"""The embedding, and how it mixes batches."""

import copy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import eigh
from scipy.sparse.csgraph import laplacian
from scipy.spatial.distance import cdist, pdist
from scipy.special import expit
from scipy.stats import spearmanr
from sklearn.decomposition import PCA
from sklearn.neighbors import kneighbors_graph

import networkvi as nvi
from networkvi import NETWORKVI
from networkvi.infer import Embedding
from networkvi.infer._embedding import extend_correction, fit_correction


def neighbours(points, n=15):
    return cdist(points, points).argsort(1)[:, 1 : n + 1]


def share_alike(points, values):
    values = np.asarray(values)
    return (values[neighbours(points)] == values[:, None]).mean(1)


@pytest.fixture(scope="module")
def lopsided(toy):
    """Batch b doubles every fourth gene, which z is left to hold. Only batch a has kind k2."""
    data = toy.adata(n_cells=450)
    data = data[(data.obs["batch"] == "a") | (data.obs["kind"] != "k2")].copy()
    counts = data.X.toarray()
    counts[data.obs["batch"] == "b", ::4] *= 2
    data.X = counts
    return toy.train(toy.model(data, n_latent=6, encode_covariates=False), 8, lr=0.01)


def test_a_cells_place_does_not_depend_on_the_others(lopsided):
    whole, chosen = lopsided.get_latent_representation(), [300, 3, 41]
    assert_allclose(lopsided.get_latent_representation(lopsided.adata[chosen]), whole[chosen], atol=1e-4)
    assert_allclose(lopsided.get_latent_representation(batch_size=7), whole, atol=1e-4)


def test_the_raw_space_is_the_posteriors_mean(lopsided):
    raw = lopsided.get_latent_representation(raw=True)
    batch = lopsided._cells(None).read(np.arange(len(raw)))
    assert_allclose(raw, lopsided.module.inference(batch)["qzm"].detach(), atol=1e-5)
    assert_array_equal(lopsided.get_latent_representation(return_dist=True)[0], raw)
    assert np.abs(lopsided.get_latent_representation() - raw).max() > 0.5


def test_distances_follow_the_decoded_values(rna_model):
    model = copy.deepcopy(rna_model)
    model.mix_batches(0)
    counts = model.adata.X.toarray()
    depth = np.median(counts.sum(1))
    each = [model.get_normalized_expression(transform_batch=batch, library_size=depth) for batch in "ab"]
    decoded = np.log1p(each).mean(0) / np.log1p(counts / counts.sum(1, keepdims=True) * depth).std(0)
    left, sizes, _ = np.linalg.svd(decoded - decoded.mean(0), full_matrices=False)
    leading = left[:, :4] * sizes[:4] ** 0.7
    whitened = PCA(whiten=True).fit_transform(model.get_latent_representation(raw=True))
    wanted = pdist(np.hstack([leading / np.sqrt(leading.var(0).sum()), whitened * np.sqrt(0.25 / 4)]))
    seen, raw = (
        np.corrcoef(wanted, pdist(model.get_latent_representation(raw=raw)))[0, 1] for raw in (False, True)
    )
    assert seen > 0.98 and 1 - seen < (1 - raw) / 2


def test_a_trajectory_is_as_well_connected_as_in_z(toy):
    """Genes switch on one after another. The spectral gap of the graph of neighbours is what DPT reads."""
    rng, data = np.random.default_rng(0), toy.adata(n_cells=500, batches=["a"])
    time = rng.random(500)
    data.X = rng.poisson(0.5 + 6 * expit(12 * (time[:, None] - np.linspace(0, 1, 40)))).astype("f4")
    model = toy.train(toy.model(data, n_latent=10), 15, lr=0.01)

    def spectrum(values):
        graph = kneighbors_graph(values, 15).toarray()
        return eigh(laplacian(np.maximum(graph, graph.T), normed=True), subset_by_index=[1, 1])

    gap, order = spectrum(model.get_latent_representation())
    assert gap > 0.9 * spectrum(model.get_latent_representation(raw=True))[0]
    assert abs(spearmanr(order[:, 0], time)[0]) > 0.9


def test_batches_mix_as_hard_as_asked_and_a_lone_kind_stays_apart(lopsided):
    model, obs = copy.deepcopy(lopsided), lopsided.adata.obs
    lone, raw, mixed = (obs["kind"] == "k2").to_numpy(), model.get_latent_representation(raw=True), []
    for strength in (0, 0.25, 1, 8):
        model.mix_batches(strength)
        points = model.get_latent_representation()
        mixed.append(1 - share_alike(points, obs["batch"])[~lone].mean())
        assert share_alike(points, obs["kind"])[lone].mean() > 0.97
    # Chance is 0.5, which leaves the highest strength nothing to add.
    assert mixed[0] < mixed[1] < mixed[2] and mixed[0] + 0.03 < mixed[2] and min(mixed[2:]) > 0.45
    assert_array_equal(model.get_latent_representation(raw=True), raw)


def test_training_keeps_the_setting_that_it_was_given(toy):
    model = toy.train(toy.train(toy.model(toy.adata()), 1, batch_mixing=0), 1)
    kept = model.get_latent_representation()
    model.mix_batches(0)
    assert_array_equal(model.get_latent_representation(), kept)
    model.mix_batches()
    assert np.abs(model.get_latent_representation() - kept).max() > 1e-3


def corrected(stored, points, batch):
    return Embedding({}, stored)(points, batch).numpy()


def test_a_planted_shift_goes_and_a_difference_in_kinds_stays():
    """Kinds lie along the first axis, 6 apart, and each batch lacks one. Batches differ along the second."""
    kind = torch.tensor([0, 1, 0, 2, 0, 3]).repeat_interleave(200)
    batch = torch.arange(3).repeat_interleave(400)
    points = torch.randn(1200, 10) * torch.tensor([1, 0.3, *[1] * 8])
    points[:, 0] += torch.tensor([0, 6, 12, -6])[kind]
    points[:, 1] += 3 * batch

    def gaps(found, first, second):
        shared = [found[(kind == 0) & (batch == b)].mean(0) for b in (first, second)]
        lone = found[(kind > 0) & (batch == second)].mean(0)
        return np.linalg.norm(shared[0] - shared[1]), np.linalg.norm(lone - shared[0])

    reference = fit_correction(points[:800], batch[:800], 2, 1.0)
    both = extend_correction(reference, points[800:], batch[800:], range(2, 3), 1.0)
    found = corrected(both, points, batch)
    assert_array_equal(found[:800], corrected(reference, points, batch)[:800])
    for second, apart in ((1, 12), (2, 6)):
        shared, lone = gaps(found, 0, second)
        assert shared < 0.5 and lone > apart / 2
    assert share_alike(found, kind).mean() > 0.98
    assert_allclose(corrected(fit_correction(points, batch, 3, 0.0), points, batch), points, atol=1e-5)


def test_a_model_of_format_1_gives_z_until_it_is_given_an_embedding():
    model = NETWORKVI.load(Path(__file__).with_name("stored") / "format1", accelerator="cpu")
    raw = model.get_latent_representation(raw=True)
    assert_array_equal(model.get_latent_representation(), raw)
    query = model.adata.copy()
    query.obs["batch"] = "new"
    mapped = NETWORKVI.load_query_data(query, model)
    mapped.mix_batches()
    assert_array_equal(mapped.get_latent_representation(), mapped.get_latent_representation(raw=True))
    model.mix_batches()
    assert np.abs(model.get_latent_representation() - raw).max() > 0.1


def test_the_check_agrees_with_a_count_of_neighbours(lopsided):
    table, obs = lopsided.check_mixing(groupby="kind"), lopsided.adata.obs
    kind, batch = obs["kind"].to_numpy(str), obs["batch"].to_numpy(str)
    assert table["n_cells"].to_dict() == obs["kind"].value_counts().to_dict()
    assert table["lone"].to_dict() == {"k0": False, "k1": False, "k2": True}
    assert table.loc["k2", "main_batch"] == "a" and np.isnan(table.loc["k2", "mixing"])
    for prefix in ("", "raw_"):
        near = neighbours(lopsided.get_latent_representation(raw=bool(prefix)))[kind == "k0"]
        own, is_own = batch[kind == "k0"], kind[near] == "k0"
        by_chance = (own[:, None] != own).sum() / (len(own) * (len(own) - 1))
        mixing = (batch[near] != own[:, None])[is_own].mean() / by_chance
        assert_allclose(
            table.loc["k0", [f"{prefix}mixing", f"{prefix}purity"]].tolist(), [mixing, is_own.mean()]
        )


def test_the_check_finds_the_lone_kind_without_labels(lopsided):
    table = lopsided.check_mixing()
    n_lone = (lopsided.adata.obs["kind"] == "k2").sum()
    assert table.query("lone")["n_cells"].sum() == pytest.approx(n_lone, abs=4)


def test_the_plot_puts_lone_groups_first(lopsided):
    table = lopsided.check_mixing(groupby="kind")
    ax = nvi.pl.mixing(table)
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert labels[0] == f"k2 ({table['n_cells']['k2']}, only in a)"
    drawn = {dots.get_label(): dots.get_offsets()[:, 0] for dots in ax.collections[1::2]}
    assert_allclose(drawn["purity"], table["purity"][[label[:2] for label in labels]])
    plt.close(ax.figure)
    with pytest.raises(ValueError, match="check_mixing"):
        nvi.pl.mixing(table[["n_cells"]])


def test_bad_arguments_are_refused(toy, lopsided):
    for value in (-1, np.nan, np.inf, "hard"):
        with pytest.raises(ValueError, match="batch_mixing is"):
            lopsided.train(1, batch_mixing=value)
    with pytest.raises(RuntimeError, match="untrained"):
        toy.model(toy.adata()).mix_batches()
    with pytest.raises(ValueError, match="two batches"):
        lopsided.check_mixing(adata=lopsided.adata[:100])
    with pytest.raises((KeyError, ValueError), match="kind"):
        lopsided.check_mixing(groupby="kinds")
