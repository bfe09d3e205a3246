"""Tests that read only a sample of each replicate's cells, as a run's do on an atlas."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import networkvi as nvi
from networkvi import tl
from networkvi.data import stand_ins


@pytest.fixture(autouse=True)
def few(monkeypatch):
    monkeypatch.setattr("networkvi.tl._design._N_READ", 300)
    monkeypatch.setattr("networkvi.tl._design._N_FOR_MARKERS", 300)
    monkeypatch.setattr("networkvi.tl._design._N_OF_SAMPLE", 50)
    monkeypatch.setattr("networkvi.tl._design._N_OF_STRATUM", 50)


@pytest.fixture
def atlas():
    """Kind b raises S0 and c raises S1. Cases have half the depth, and nothing else."""
    rng, n_cells = np.random.default_rng(0), 6000
    kind = rng.choice(["a", "b", "c"], n_cells, p=[0.1, 0.86, 0.04])
    obs = pd.DataFrame({"kind": kind, "who": rng.choice(list("wxyz"), n_cells)}).rename(index=str)
    obs["arm"], obs["coin"] = rng.choice(["case", "control"], n_cells), rng.choice(["up", "down"], n_cells)
    rates = np.where(obs[["arm"]] == "case", 0.5, 1) * np.ones(300)
    rates[kind == "b", :10] *= 4
    rates[kind == "c", 10:20] *= 4
    var = pd.DataFrame(index=[f"g{at}" for at in range(300)])
    return AnnData(sp.csr_matrix(rng.poisson(rates), dtype=np.float32), obs, var)


def table_of(data, sets, *groups, sample_key=False, match_depth=True):
    design = tl.Design.of(data, *groups, sample_key=sample_key).sampled(1 * (data.X.getnnz(1) > 0))
    stream = tl.TermScores.of(tl.Source.of(data, None, None), sets)
    return tl.term_table(stream, design, match_depth=match_depth, moderated=True).set_index("term"), design


def test_a_stand_in_is_of_the_cells_group_and_small_groups_stay_whole():
    groups = np.random.default_rng(0).permutation(np.repeat([-1, 0, 1, 2], [100, 5000, 900, 30]))
    found = stand_ins(groups, 300, 50)
    assert (np.append(groups, -1)[found] == groups).all() and (
        found[found[groups >= 0]] == found[groups >= 0]
    ).all()
    assert np.bincount(groups[np.unique(found[groups >= 0])]).tolist() == [253, 50, 30]


def test_the_rest_keeps_its_mixture(atlas, sets):
    table, design = table_of(atlas, sets, "kind", "a", sample_key="who", match_depth=False)
    assert len(np.unique(design.read_as)) < 700
    whole = nvi.tl.term_activity(atlas, prior=sets).to_df()[table.index]
    read, is_own = whole.iloc[design.read_as], (atlas.obs["kind"] == "a").to_numpy()
    for values, tolerance in ((read, 1e-4), (whole, 0.25)):
        means = values.groupby([is_own, atlas.obs["who"].to_numpy()]).mean()
        assert_allclose(table["effect"], (means.loc[True] - means.loc[False]).mean(), atol=tolerance)
    assert_allclose(table["auroc"], [roc_auc_score(is_own, read[term]) for term in table.index], atol=0.01)


def test_an_interval_is_as_wide_as_the_cells_that_were_read_make_it(atlas, sets):
    table, _ = table_of(atlas, sets, "coin", "up")
    assert_allclose((table["ci_high"] - table["ci_low"]).median(), 2 * 1.96 * np.sqrt(2 / 150), rtol=0.1)
    assert (table["pval_difference"] < 0.05).sum() <= 4


def test_depths_are_matched(atlas, sets):
    matched, plain = (table_of(atlas, sets, "arm", "case", match_depth=each)[0] for each in (True, False))
    assert abs(matched["effect"].mean()) < 0.05 and plain["effect"].mean() < -0.3


def test_a_modality_that_few_cells_have_is_read_in_all_of_them(atlas, sets):
    atlas.X = (sp.diags(1.0 * (np.arange(6000) % 75 == 3)) @ atlas.X).astype(np.float32)
    with pytest.warns(UserWarning, match="no counts"):
        table, _ = table_of(atlas, sets, "coin", "up")
        whole = nvi.tl.differential_terms(atlas, "coin", "up", prior=sets, sample_key=False).set_index("term")
    assert_allclose(table[["effect", "pval"]], whole[["effect", "pval"]], rtol=1e-4)
