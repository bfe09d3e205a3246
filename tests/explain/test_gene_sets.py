"""Other collections, and the genes that were not trained on."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import networkvi as nvi

TREATED = ("condition", "treated")


def genes(start, stop):
    return [f"g{at}" for at in range(start, stop)]


def standardised(data, weights):
    """The dense reference: a weighted sum of log-normalised counts."""
    counts = data.to_df()
    depth = np.quantile(counts.sum(axis=1), 0.5, method="lower")
    score = np.log1p(counts.div(counts.sum(axis=1), axis=0) * depth)[weights.index] @ weights
    return (score - score.mean()) / score.std(ddof=0)


def test_lists_are_scored_and_tested_with_no_retraining(model, adata):
    lists = {"up": genes(0, 10), "no term": genes(305, 315), "down": [*genes(290, 300), "absent"]}
    scores = model.get_term_activity(prior=lists).to_df()
    assert_allclose(scores["no term"], standardised(adata, pd.Series(1.0, lists["no term"])), atol=1e-4)
    assert_allclose(model.get_term_activity(adata[:7], prior=lists).X, scores[:7], atol=1e-5)
    table = model.differential_terms(*TREATED, prior=lists, sample_key="donor")
    assert list(table["term"]) == ["up", "no term", "down"]
    assert list(table["padj"] < 0.05) == [True, False, True]
    with pytest.warns(UserWarning, match="'lost'"):
        model.get_term_activity(prior=lists | {"lost": ["absent", "g1"]})


def test_a_repressed_target_counts_against_its_factor(model, adata, tmp_path):
    weights = pd.Series(np.r_[np.full(5, 2.0), -np.ones(5)], genes(0, 5) + genes(290, 295))
    parts = {"right": weights, "reversed": -weights, "unsigned": weights.abs().clip(upper=1)}
    net = pd.concat(parts, names=["source", "target"]).rename("weight").reset_index()
    assert_allclose(
        model.get_term_activity(prior=net).to_df()["right"], standardised(adata, weights), atol=1e-4
    )
    table = model.differential_terms(*TREATED, prior=net)
    assert list(table["term"]) == ["right", "unsigned", "reversed"]
    assert table["effect"][0] == pytest.approx(-table["effect"][2])
    assert model.get_term_genes("right", *TREATED, prior=net)["share"].min() > 0
    net.rename(columns={"weight": "mor"}).to_csv(tmp_path / "net.csv", index=False)
    assert_frame_equal(model.differential_terms(*TREATED, prior=tmp_path / "net.csv"), table)


@pytest.mark.parametrize("modality", ["protein", "atac"])
def test_other_sets_reach_proteins_and_peaks_through_their_genes(rich, mosaic, modality):
    scores = rich.get_term_activity(modality=modality, prior={"first": genes(0, 10)}).to_df()["first"]
    own = rich.get_term_activity(modality=modality).to_df()["leaf0"]
    assert scores.isna().equals(own.isna()) and scores.corr(own) > 0.9


def test_all_genes_finds_a_response_that_the_mask_hid(adata, prior, tmp_path):
    data = adata.copy()
    data.var["chosen"] = np.arange(data.n_vars) >= 20
    nvi.NETWORKVI.setup_anndata(data, mask_var="chosen")
    model = nvi.NETWORKVI(data, prior=prior, n_hidden=8)
    assert "leaf0" not in set(model.differential_terms(*TREATED)["term"])
    table = model.differential_terms(*TREATED, all_genes=True)
    assert set(table["term"][:2]) == {"leaf0", "twin"} and table["n_genes"][0] == 10
    scores = model.get_term_activity(all_genes=True, terms="leaf0").X.ravel()
    assert_allclose(scores, standardised(data, pd.Series(1.0, genes(0, 10))), atol=1e-4)
    model.save(tmp_path)
    assert_frame_equal(nvi.NETWORKVI.load(tmp_path, data).differential_terms(*TREATED, all_genes=True), table)

    nvi.NETWORKVI.setup_anndata(cut := data[:, 20:].copy())
    model = nvi.NETWORKVI(cut, prior=prior, n_hidden=8)
    with pytest.raises(ValueError, match="pass that prior as prior="):
        model.differential_terms(*TREATED, adata=data, all_genes=True)
    assert_frame_equal(model.differential_terms(*TREATED, adata=data, all_genes=True, prior=prior), table)


def test_all_genes_are_named_by_the_gene_table_under_the_bundled_prior(adata):
    data = adata[:, :12].copy()
    symbols = [
        "ISG15",
        "MX1",
        "OAS1",
        "OAS2",
        "OAS3",
        "IFIT1",
        "IFIT2",
        "IFIT3",
        "RSAD2",
        "IFITM1",
        "IFITM2",
        "IFITM3",
    ]
    data.var["chosen"] = np.arange(12) < 8
    nvi.NETWORKVI.setup_anndata(data, mask_var="chosen")
    model = nvi.NETWORKVI(data, gene_table=pd.DataFrame({"gene_id": data.var_names, "symbol": symbols}))
    assert model.get_term_activity().var["n_genes"].max() == 8
    assert model.get_term_activity(all_genes=True).var["n_genes"].max() == 12


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"a": "g1"}, "list of genes"),
        ({}, "no gene"),
        (["g1"], "dict of gene lists"),
        ({"a": ["x", "y"]}, "match"),
    ],
)
def test_a_collection_that_cannot_be_scored_is_refused(model, given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model.differential_terms(*TREATED, prior=given)
