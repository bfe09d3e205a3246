"""Labels at set-up, and their prediction."""

import copy
import math
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from networkvi import NETWORKVI

SETUP = {"labels_key": "label", "unlabeled_category": "?"}


@pytest.fixture(scope="module")
def labelled(toy):
    """A tenth of the cells have a label."""
    data = toy.adata(n_cells=400)
    data.obs["label"] = np.where(np.arange(400) % 10, "?", data.obs["kind"])
    return toy.train(toy.model(data, SETUP), 12, lr=0.01)


def test_a_few_labels_give_the_rest(labelled):
    found, chances, obs = labelled.predict(), labelled.predict(soft=True), labelled.adata.obs
    assert found.index.equals(obs.index) and (found.astype(str) == obs["kind"].astype(str)).mean() > 0.98
    assert list(chances) == ["k0", "k1", "k2"]
    assert_allclose(chances.sum(axis=1), 1)
    assert_allclose(labelled.predict(indices=[7, 2], soft=True), chances.iloc[[7, 2]], atol=1e-4)
    assert list(labelled.predict(indices=[7]).cat.categories) == [obs["kind"].iloc[7]]


def test_probabilities_are_the_shares_that_labels_were_drawn_with(toy, labelled):
    """Cells of kind k0 are called x or y by a biased coin, which no count gives away."""
    data = toy.adata(n_cells=400)
    coin = np.where(np.random.default_rng(5).random(400) < 0.75, "x", "y")
    is_k0 = (data.obs["kind"] == "k0").to_numpy()
    data.obs["label"] = np.where(is_k0, coin, "other")
    model = copy.deepcopy(labelled)
    model.adata.obs["label"] = data.obs["label"]
    model.mix_batches()
    chances = model.predict(soft=True)
    assert chances["x"][is_k0].mean() == pytest.approx((coin[is_k0] == "x").mean(), abs=0.03)
    assert chances["x"][is_k0].std() < 0.15 and chances["other"][~is_k0].mean() > 0.95


def test_variation_that_few_labels_cannot_describe_is_not_taken_for_a_new_kind(toy):
    data, rng = toy.adata(n_cells=1200), np.random.default_rng(0)
    counts, state = data.X.toarray(), rng.integers(5, size=(1200, 1))
    counts[:, 30:] = rng.poisson(0.05 + 30 * (np.arange(10) // 2 == state))
    data.X = counts
    data.obs["label"] = np.where(np.arange(1200) % 10, "?", data.obs["kind"])
    found = toy.train(toy.model(data, SETUP), 3, lr=0.01).predict()
    assert (found == "?").mean() < 0.15


def test_a_query_is_labelled_and_its_new_kind_is_not(toy, labelled, tmp_path):
    query = toy.adata(n_cells=300, seed=1, batches=["new"])
    counts, is_new = query.X.toarray(), np.arange(300) < 50
    counts[is_new, 30:] += np.random.default_rng(0).poisson(6, (50, 10))
    query.X = counts
    mapped = toy.train(NETWORKVI.load_query_data(query, labelled), 5, lr=0.01)
    found, novelty = mapped.predict(), mapped.get_novelty()
    assert roc_auc_score(is_new, novelty) > 0.95 and (found[is_new] == "?").mean() > 0.8
    assert (found.astype(str) == query.obs["kind"].astype(str))[~is_new].mean() > 0.93
    assert "?" not in set(mapped.predict(max_novelty=math.inf))
    assert_allclose(mapped.get_novelty(query[[3, 200]]), novelty.iloc[[3, 200]], rtol=1e-3)
    mapped.save(tmp_path)
    pd.testing.assert_series_equal(NETWORKVI.load(tmp_path).predict(query), found)
    assert_allclose(mapped.predict(labelled.adata, soft=True), labelled.predict(soft=True), atol=1e-5)


@pytest.fixture(scope="module")
def known(toy):
    return toy.train(toy.model(toy.adata(n_cells=400), {"labels_key": "kind"}), 12, lr=0.01)


def with_new_kind(toy, share, genes, rate):
    """Another batch, in which this share of the cells are of kind k0 with more counts of some genes."""
    query = toy.adata(n_cells=1200, seed=1, batches=["new"])
    n_new = round(300 * share)
    query = query[np.r_[np.flatnonzero(query.obs["kind"] == "k0")[:n_new], 900 + n_new : 1200]].copy()
    query.X = query.X.toarray()
    query.X[:n_new, genes] += np.random.default_rng(0).poisson(rate, (n_new, len(genes)))
    return query, np.arange(300) < n_new


@pytest.mark.parametrize(
    ("share", "genes", "rate"),
    [(0.5, range(30, 40), 6), (0.9, range(30, 40), 6), (0.1, [39], 80)],
    ids=["half of the query", "most of it", "one marker"],
)
def test_both_methods_call_a_new_kind_unknown(toy, known, share, genes, rate):
    query, is_new = with_new_kind(toy, share, genes, rate)
    mapped = toy.train(NETWORKVI.load_query_data(query, known), 4, lr=0.01)
    for labels in (mapped.predict(), mapped.transfer_labels(known.adata, "kind")["label"]):
        assert (labels[is_new] == "unknown").mean() > 0.8
        assert (labels.astype(str) == query.obs["kind"].astype(str))[~is_new].mean() > 0.85
    assert "unknown" not in set(mapped.transfer_labels(known.adata, "kind", max_novelty=math.inf)["label"])


def test_a_query_of_one_new_kind_is_unknown(toy, known):
    query, _ = with_new_kind(toy, 1, range(30, 40), 6)
    assert (toy.train(NETWORKVI.load_query_data(query, known)).predict() == "unknown").mean() > 0.9


def test_a_kind_without_a_labelled_cell_is_unknown_in_the_models_own_data(toy):
    data, is_new = with_new_kind(toy, 0.2, range(30, 40), 6)
    data.obs["label"] = np.where(is_new | (np.arange(300) % 3 == 0), "?", data.obs["kind"])
    is_unknown = toy.train(toy.model(data, SETUP), 6, lr=0.01).predict() == "?"
    assert is_unknown[is_new].mean() > 0.9 and is_unknown[~is_new].mean() < 0.1


def test_a_stored_reference_without_profiles_says_how_to_get_them(known):
    model = NETWORKVI.load(Path(__file__).with_name("stored") / "format2", accelerator="cpu")
    with pytest.warns(UserWarning, match="call its mix_batches"):
        NETWORKVI.load_query_data(model.adata, model)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*mix_batches")
        NETWORKVI.load_query_data(known.adata, known)


def test_a_vote_on_numbers_leaves_a_new_kind_missing_and_a_batch_effect_is_not_new(toy):
    (query, is_new), reference, missing = (
        with_new_kind(toy, 0.2, range(30, 40), 6),
        toy.adata(n_cells=400),
        [],
    )
    query.X[:, ::5] *= 4
    reference.obs["number"] = reference.obs["kind"].cat.codes
    for seed in range(15):  # A third of single models flag over a tenth of the known cells.
        model = toy.train(toy.model(reference, {"labels_key": "kind"}, seed), 12, lr=0.01)
        missing.append(
            NETWORKVI.load_query_data(query, model).transfer_labels(reference, "number")["label"].isna()
        )
    new, known = (np.median(np.array(missing)[:, cells].mean(1)) for cells in (is_new, ~is_new))
    assert new > 0.8 and known < 0.1


def test_labels_may_be_numbers_or_missing_and_lie_in_a_modality(toy):
    data = toy.mudata(modalities=["rna", "prot"])
    codes = data.obs["kind"].cat.codes.to_numpy()
    data["rna"].obs["type"] = np.select(
        [np.arange(180) % 3 == 0, np.arange(180) % 3 == 1], [codes, -1], np.nan
    )
    setup = {"labels_key": "type", "unlabeled_category": -1, "modalities": {"labels_key": "rna"}}
    found = toy.train(toy.model(data, setup), 5, lr=0.01).predict(max_novelty=math.inf)
    assert (found.astype(str) == codes.astype(str)).mean() > 0.95


def test_bad_labels_are_refused(toy, labelled, rna_model):
    data = toy.adata()
    data.obs["label"] = ["?"] * 179 + ["k0"]
    with pytest.raises(ValueError, match="1 classes besides"):
        NETWORKVI.setup_anndata(data, **SETUP)
    with pytest.raises(ValueError, match="pass labels_key too"):
        NETWORKVI.setup_anndata(data, unlabeled_category="?")
    with pytest.raises(ValueError, match="no labels"):
        rna_model.predict()
    with pytest.raises(ValueError, match="max_novelty"):
        labelled.predict(max_novelty=0)
