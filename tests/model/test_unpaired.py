"""Modalities of different cells are joined through their genes. The oracle is the simulation's cell type."""

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scvi
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

import networkvi as nvi
from networkvi.model import parts_of
from networkvi.report._words import about_data

GENES = np.array([f"GENE{i}" for i in range(90)])
NAMES = {
    "rna": GENES,
    "prot": [f"ab{i}" for i in range(24)],
    "atac": [f"chr1:{i}000-{i}500" for i in range(1, 181)],
}
GENE_OF = {"rna": np.arange(90), "prot": np.arange(24), "atac": np.arange(180) // 2}
LINKS = {
    name: dict(zip(NAMES[key], GENES[GENE_OF[key]], strict=True))
    for name, key in [("protein", "prot"), ("atac", "atac")]
}
PRIOR = nvi.prior.from_edges(pd.DataFrame({"child": GENES, "parent": [f"T{i % 9}" for i in range(90)]}))
EVEN = np.full(6, 1 / 6)


def levels(tissue=0):
    return np.exp(np.random.default_rng(tissue).normal(size=(6, 90)))


def side(key, batches, n_cells=300, shares=EVEN, tissue=0):
    """Cells of six types, which express each gene at a level of their own. Each batch has its own bias."""
    rng = np.random.default_rng([*"".join(batches).encode()])
    kind, batch = rng.choice(6, n_cells, p=shares), rng.integers(len(batches), size=n_cells)
    bias = np.exp(0.3 * rng.normal(size=(len(batches), len(NAMES[key]))))
    rates = levels(tissue)[kind][:, GENE_OF[key]] * bias[batch] * rng.lognormal(0, 0.2, (n_cells, 1))
    counts = rng.poisson(rates * {"rna": 1, "prot": 20, "atac": 0.2}[key]).astype("f4")
    obs = pd.DataFrame({"kind": kind.astype(str), "batch": np.array(batches)[batch]})
    obs.index = [f"{batches[0]}-{i}" for i in range(n_cells)]
    return ad.AnnData(sp.csr_matrix(counts), obs, pd.DataFrame(index=NAMES[key]))


def built(sides, setup=None, **options):
    scvi.settings.seed = 0
    mdata = sides if isinstance(sides, md.MuData) else md.MuData(sides)
    nvi.NETWORKVI.setup_mudata(mdata, batch_key="batch", **setup or {})
    links = {name: LINKS[name] for name, key in [("protein", "prot"), ("atac", "atac")] if key in mdata.mod}
    return nvi.NETWORKVI(
        mdata, **{"prior": PRIOR, "feature_genes": links, "n_latent": 8, "n_hidden": 32} | options
    )


def trained(model, max_epochs=8):
    model.train(max_epochs, batch_size=64, lr=0.01, enable_progress_bar=False)
    return model


def accuracy(model, key, source=None):
    """Of a vote from the RNA cells of `source` to the model's cells of this modality."""
    points = []
    for each, name in ((source or model, "rna"), (model, key)):
        part = each.adata[name]
        points += [each.get_latent_representation(indices=part.obs_names), part.obs["kind"]]
    return KNeighborsClassifier(15).fit(*points[:2]).score(*points[2:])


@pytest.fixture(scope="module")
def model():
    """Three modalities in two batches each. Only RNA has labels; only proteins have type 5; shares differ."""
    sides = {
        "rna": side("rna", ["r1", "r2"], shares=[0.4, 0.1, 0.3, 0.1, 0.1, 0]),
        "prot": side("prot", ["p1", "p2"], shares=[0.1, 0.3, 0.1, 0.2, 0.15, 0.15]),
        "atac": side("atac", ["a1", "a2"], shares=[0.2, 0.2, 0.1, 0.1, 0.4, 0]),
    }
    sides["rna"].obs["label"] = sides["rna"].obs["kind"]
    return trained(built(sides, {"labels_key": "label"}), 14)


def kinds(model):
    return pd.concat([part.obs["kind"] for part in model.adata.mod.values()])[model.adata.obs_names]


def test_labels_pass_from_rna_to_cells_that_share_no_measurement_with_it(model):
    kind, labels = kinds(model), model.predict(max_novelty=np.inf).astype(str)
    for key in ("prot", "atac"):
        cells = model.adata[key].obs_names[model.adata[key].obs["kind"] != "5"]
        assert (labels[cells] == kind[cells]).mean() > 0.9
    assert accuracy(model, "atac") > 0.9


def test_a_type_that_one_side_lacks_is_doubted_and_stays_apart(model):
    is_lone, confidence = kinds(model) == "5", model.get_match_confidence()
    assert roc_auc_score(is_lone, -confidence) > 0.95
    near = NearestNeighbors(n_neighbors=15).fit(model.get_latent_representation()).kneighbors()[1]
    assert is_lone.to_numpy()[near[is_lone]].mean() > 0.9
    is_unknown = model.predict() == "unknown"
    assert is_unknown[is_lone].mean() > 0.8 and is_unknown[~is_lone].mean() < 0.2
    table = model.check_mixing(groupby="kind")
    assert table["confidence"]["5"] < 0.5 < table["confidence"].drop("5").min()
    assert table["modality_mixing"].drop("5").min() > 0.3


def test_genes_are_imputed_for_cells_that_have_only_peaks(model):
    peaks = model.adata["atac"]
    imputed = np.log(model.get_normalized_expression(indices=peaks.obs_names).to_numpy())
    truth = np.log(levels() / levels().sum(1, keepdims=True))[peaks.obs["kind"].astype(int)]
    assert np.mean([np.corrcoef(a, b)[0, 1] for a, b in zip(imputed.T, truth.T, strict=True)]) > 0.8


def test_a_saved_model_keeps_its_match(model, tmp_path):
    model.save(tmp_path)
    loaded = nvi.NETWORKVI.load(tmp_path, model.adata)
    assert_allclose(loaded.get_latent_representation(), model.get_latent_representation(), atol=1e-6)
    assert_allclose(loaded.get_match_confidence(), model.get_match_confidence(), atol=1e-6)
    table = loaded.check_modalities()
    assert table["n_links"].dropna().to_dict() == {"protein": 24, "atac": 90}
    assert (table["agreement"] > table["shuffled"] + 0.2).sum() == 2 and not table["n_paired"].any()


@pytest.mark.filterwarnings("ignore:The data have no")
def test_a_query_of_few_types_finds_them_and_leaves_the_reference(model):
    query = md.MuData({"prot": side("prot", ["q"], 120, [0, 0.7, 0, 0.3, 0, 0])})
    mapped = trained(nvi.NETWORKVI.load_query_data(query, model), 4)
    assert accuracy(mapped, "prot", model) > 0.9 and mapped.get_match_confidence().median() > 0.5
    assert_allclose(
        mapped.get_latent_representation(model.adata), model.get_latent_representation(), atol=1e-5
    )


def test_the_bridge_reads_genes_that_the_mask_left_out():
    rna = side("rna", ["r"])
    rna.var["variable"] = np.arange(90) >= 24
    model = trained(built({"rna": rna, "prot": side("prot", ["p"])}, {"mask_var": "variable"}))
    assert model.check_modalities()["n_links"]["protein"] == 24 and accuracy(model, "prot") > 0.9


def test_paired_cells_lead():
    """Links to the genes of other types would give a wrong match, were it not for the pairs."""
    rna, proteins = side("rna", ["r"], 800), side("prot", ["p"], 800)
    twins = [rna.obs_names[rna.obs["kind"] == kind][:30] for kind in "012345"]
    names = proteins.obs_names.to_numpy().copy()
    for kind, cells in zip("012345", twins, strict=True):
        names[np.flatnonzero(proteins.obs["kind"] == kind)[:30]] = cells
    proteins.obs_names = names
    proteins.obs["batch"] = rna.obs["batch"] = "one"
    alone = ~proteins.obs_names.isin(rna.obs_names)
    wrong = dict(zip(NAMES["prot"], np.roll(GENES[:24], 1), strict=True))
    model = trained(built({"rna": rna, "prot": proteins}, feature_genes={"protein": wrong}), 4)
    assert accuracy(model, "prot") > 0.9
    with pytest.raises(ValueError, match="not aligned"):
        built({"rna": rna, "prot": proteins[alone].copy()}, feature_genes={"protein": wrong})


@pytest.mark.parametrize("key", ["prot", "atac"])
def test_unrelated_tissues_are_not_aligned(key):
    with pytest.raises(ValueError, match="do not agree in the .* genes that link them.*not aligned"):
        built({"rna": side("rna", ["r"]), key: side(key, ["o"], tissue=1)})


def test_too_few_links_or_cells_are_refused():
    with pytest.raises(ValueError, match="only 4 genes link"):
        built({"rna": side("rna", ["r"])[:, 20:].copy(), "prot": side("prot", ["p"])})
    with pytest.raises(ValueError, match="only 0 genes link"):
        built({"rna": side("rna", ["r"]), "prot": side("prot", ["p"])}, encoder="dense", prior=None)
    with pytest.raises(ValueError, match="Only 40 cells have protein"):
        built({"rna": side("rna", ["r"]), "prot": side("prot", ["p"], 40)})


def test_cells_on_disk_are_matched_as_in_memory(tmp_path):
    mdata = md.MuData({"rna": side("rna", ["r"]), "atac": side("atac", ["a"])})
    mdata.write(tmp_path / "cells.h5mu")
    backed = md.read_h5mu(tmp_path / "cells.h5mu", backed=True)
    assert_allclose(built(backed).get_match_confidence(), built(mdata).get_match_confidence(), atol=1e-4)


def test_peaks_of_noise_tell_nothing_and_are_not_learned_by_heart():
    rna = side("rna", ["r"], 1200)
    noise = np.random.default_rng(0).random((1200, 3000)) < 0.03
    var = pd.DataFrame(index=[f"chr1:{i}000-{i}500" for i in range(1, 3001)])
    model = built({"rna": rna, "atac": ad.AnnData(sp.csr_matrix(noise, dtype="f4"), rna.obs, var)})
    # With 840 held-out cells, what the peaks tell has a standard error under 1.
    model.train(15, batch_size=64, lr=0.01, train_size=0.3, enable_progress_bar=False)
    joint, peaks = (
        cross_val_score(KNeighborsClassifier(15), points, rna.obs["kind"]).mean()
        for points in (model.get_latent_representation(modality=name) for name in ("joint", "atac"))
    )
    assert joint > 0.95 and peaks < 0.35
    assert abs(model.check_modalities()["tells"]["atac"]) < 3


def test_a_modality_that_follows_the_cell_types_tells_of_the_others(trimodal_model):
    table = trimodal_model.check_modalities()
    assert (table["tells"] > 10).all() and (table["n_paired"] == 300).all()
    with pytest.raises(ValueError, match="No cells were matched"):
        trimodal_model.get_match_confidence()


def test_fixed_shapes_teach_the_same_match():
    model = built({"rna": side("rna", ["r"]), "atac": side("atac", ["a"])})
    model.train(8, batch_size=64, lr=0.01, fixed_shapes=True, enable_progress_bar=False)
    assert accuracy(model, "atac") > 0.9


def test_a_run_joins_one_file_of_each_modality(tmp_path):
    proteins = side("prot", ["p"])
    proteins.var = pd.DataFrame({"feature_types": "Antibody Capture"}, GENES[:24])
    for name, adata in {"rna": side("rna", ["r"]), "prot": proteins}.items():
        adata.write_h5ad(tmp_path / f"{name}.h5ad")
    results = nvi.run(
        [tmp_path / "rna.h5ad", tmp_path / "prot.h5ad"], tmp_path / "out", prior=PRIOR, max_epochs=8
    )
    assert (
        accuracy(results.model, "protein") > 0.9 and results.data.obs["networkvi_confidence"].median() > 0.8
    )
    assert "24 linked genes" in about_data(parts_of(results.model)[0], 600)[0]
