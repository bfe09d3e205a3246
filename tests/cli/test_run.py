import errno
import os
import re
import subprocess
import sys
from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from anndata import AnnData
from mudata import MuData
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import roc_auc_score

import networkvi as nvi
from networkvi import NETWORKVI
from networkvi._run import _map, _quality, _writing
from networkvi.cli import main
from networkvi.data import stored_bytes
from networkvi.io import write_table


def saved(data, path):
    with anndata.settings.override(allow_write_nullable_strings=True):
        (data.write_zarr if path.suffix == ".zarr" else data.write)(path)
    return path


def mosaic(adata):
    """Proteins for the last 120 cells, in reverse order, and RNA for all but the last ten."""
    counts = np.random.default_rng(1).poisson(20, (120, 8)).astype(np.float32)
    protein = AnnData(counts, adata.obs[:39:-1].copy(), pd.DataFrame(index=adata.var_names[20:28]))
    return MuData({"gex": adata[:150].copy(), "adt": protein})


def test_demo_finds_the_interferon_response(out, capsys):
    assert main(["demo", "--out", str(out), "--max-epochs", "2"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"Rising in stimulated, against control.*\n.*(virus|viral|interferon)", printed)
    obs, types = anndata.read_h5ad(out / "annotated.h5ad").obs, pd.read_csv(out / "cell_types.csv")
    for truth, name in (("CD14 Mono", "monocyte"), ("B", "B cell"), ("CD4 Naive T", "T cell")):
        assert obs["networkvi_cell_type"][obs["cell_type"] == truth].str.contains(name).mean() > 0.8
        assert name in printed
    assert types["n_cells"].tolist() == obs["networkvi_cluster"].value_counts(sort=False).tolist()
    assert_allclose(obs["networkvi_total_counts"], nvi.datasets.ifnb().X.sum(1).A1)
    terms = anndata.read_h5ad(out / "terms_rna.h5ad")
    assert terms.obsm["X_networkvi_umap"].shape == (2400, 2)
    activity = terms.to_df()["GO:0051607"].groupby(terms.obs["condition"], observed=True).mean()
    assert activity["stimulated"] > activity["control"] + 1


def test_results_are_those_of_the_saved_model(run, adata, gmt, out, tmp_path, monkeypatch):
    monkeypatch.setattr(_writing, "_BLOCK_VALUES", 500)
    before = (path := saved(adata, tmp_path / "in.h5ad")).read_bytes()
    keys = "--groupby", "state", "--reference", "control", "--sample-key", "donor", "--batch-key", "donor"
    assert run(path, *keys, "--n-genes", 100, "--no-all-genes", "--prior", gmt) == 0
    assert path.read_bytes() == before
    names = {
        "annotated.h5ad",
        "cell_types.csv",
        "checkpoints",
        "differential_programs.csv",
        "differential_terms.csv",
        "manifest.json",
        "model",
        "programs.csv",
        "programs.h5ad",
        "report.html",
        "report_key.csv",
        "sample_values.csv",
        "terms_rna.h5ad",
    }
    assert {path.name for path in out.iterdir()} == names
    programs = anndata.read_h5ad(out / "programs.h5ad")
    assert programs.var["name"].tolist() == ["set0"] and programs.var["dropped_genes"].tolist() == [""]
    assert pd.read_csv(out / "programs.csv")["name"].tolist() == programs.var["name"].tolist()

    annotated, terms = (anndata.read_h5ad(out / name) for name in ("annotated.h5ad", "terms_rna.h5ad"))
    model, table = NETWORKVI.load(out / "model", annotated), pd.read_csv(out / "differential_terms.csv")
    assert (annotated.X != adata.X).nnz == 0 and annotated.var["networkvi_feature"].sum() == 100
    assert_allclose(annotated.obsm["X_networkvi"], model.get_latent_representation(), atol=1e-5)
    assert_allclose(terms.X, model.get_term_activity().X, atol=1e-5)
    expected = model.differential_terms("state", "treated", "control", sample_key="donor")
    assert list(table["term"]) == list(expected["term"]) and table["term"][0] == "set0"
    assert_allclose(table[["effect", "pval_difference"]], expected[["effect", "pval_difference"]], rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "stream"),
    [
        ("in.zarr", []),
        ("in.h5mu", []),
        *((name, ["--stream"]) for name in ("in.h5ad", "in.zarr", "in.h5mu", "mosaic.zarr")),
    ],
)
def test_every_store_keeps_its_content_and_gains_the_results(run, adata, gmt, out, tmp_path, name, stream):
    adata.layers["counts"], adata.X = adata.X, np.log1p(adata.X.toarray())
    adata.uns["note"], adata.obsm["own"] = {"by": "someone"}, np.arange(320).reshape(-1, 2)
    is_mosaic = name in ("in.h5mu", "mosaic.zarr")
    path = saved(mosaic(adata) if is_mosaic else adata, tmp_path / name)
    assert run(path, "--layer", "counts", *stream, "--prior", gmt) == 0

    data = (
        mudata.read_h5mu(out / "annotated.h5mu") if is_mosaic else anndata.read_h5ad(out / "annotated.h5ad")
    )
    rna = data["gex"] if is_mosaic else data
    assert_array_equal(rna.X, adata.X[: rna.n_obs])
    assert_array_equal(rna.obsm["own"], adata.obsm["own"][: rna.n_obs])
    assert rna.uns["note"] == {"by": "someone"} and rna.var["networkvi_feature"].all()
    latent = NETWORKVI.load(out / "model", data).get_latent_representation()
    assert_allclose(data.obsm["X_networkvi"], latent, atol=1e-5)
    table = pd.read_csv(out / "differential_terms.csv", dtype={"group": str})
    assert set(table["group"]) == set(data.obs["networkvi_cluster"])
    assert set(table["modality"]) == ({"rna", "protein"} if is_mosaic else {"rna"})
    if is_mosaic:
        unmeasured = anndata.read_h5ad(out / "terms_protein.h5ad").to_df().isna().all(axis=1)
        assert set(unmeasured.index[unmeasured]) == set(adata.obs_names[:40])


@pytest.mark.parametrize("name", ["a.h5ad", "a.h5mu"])
def test_the_room_that_is_asked_for_holds_the_file(adata, tmp_path, name):
    adata = anndata.concat([adata] * 100, index_unique="-")
    adata.raw, adata.layers["dense"], adata.obsm["own"] = adata.copy(), adata.X.toarray(), adata.obs.copy()
    data = adata if name == "a.h5ad" else MuData({"rna": adata})
    assert 1 < stored_bytes(data) / saved(data, tmp_path / name).stat().st_size < 1.3


def test_a_full_disk_is_found_before_hdf5_meets_it(run, adata, gmt, tmp_path, monkeypatch, capsys):
    def reserve(*_):
        raise OSError(errno.EDQUOT, "quota")

    path = saved(adata, tmp_path / "in.h5ad")
    monkeypatch.setattr(os, "posix_fallocate", reserve, raising=False)
    monkeypatch.setattr(AnnData, "write_h5ad", None)
    assert run(path, "--groupby", "state", "--prior", gmt) == 1
    assert re.search(r"Cannot write .*\.h5ad .*quota.*make room there for 0.\d MiB", capsys.readouterr().err)


def test_proteins_in_obsm_and_fractions(run, adata, gmt, out, tmp_path):
    adata.obsm["adt"], adata.uns["protein_names"] = adata.X[:, :8].toarray(), list(adata.var_names[:8])
    adata.X *= 0.9
    path = saved(adata, tmp_path / "in.h5ad")
    assert run(path, "--protein-key", "adt", "--allow-fractions", "--groupby", "state", "--prior", gmt) == 0
    assert list(NETWORKVI.load(out / "model").prior["protein"].features) == list(adata.var_names[:8])


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and SIGKILL")
def test_runs_that_are_killed_at_random_end_as_an_unbroken_one(adata, gmt, tmp_path):
    command = [sys.executable, Path(__file__).with_name("kills.py"), tmp_path, 2]
    command += [saved(adata, tmp_path / "in.h5ad"), "--groupby", "state", "--max-epochs", 8, "--prior", gmt]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "Resuming from" in done.stderr and "terminated" in done.stderr


def test_another_grouping_reuses_the_training_and_another_seed_does_not(
    run, adata, gmt, out, tmp_path, capsys
):
    path, latents, resumed = saved(adata, tmp_path / "in.h5ad"), [], []
    for more in (["--groupby", "state"], ["--groupby", "donor"], ["--groupby", "donor", "--seed", 1]):
        assert run(path, *more, "--prior", gmt) == 0
        latents.append(anndata.read_h5ad(out / "annotated.h5ad").obsm["X_networkvi"])
        resumed.append("Resuming" in capsys.readouterr().err)
    assert resumed == [False, True, False]
    assert np.allclose(latents[0], latents[1]) and not np.allclose(latents[0], latents[2])
    assert len(os.listdir(out / "checkpoints")) == 1


def test_no_label_is_a_formula_in_the_table(tmp_path):
    labels = ["=1+1", "+x", "-x", "@x", " =x", "\tx", 'IFN-β, "high"', "a=b"]
    table = pd.DataFrame({"group": pd.Categorical(labels), "name": labels, "effect": -1.5})
    write_table(table, tmp_path / "table.csv")
    read = pd.read_csv(tmp_path / "table.csv")
    assert list(read["group"]) == list(read["name"]) == [f"'{label}" for label in labels[:6]] + labels[6:]
    assert (read["effect"] == -1.5).all()


def test_cells_outside_the_sample_follow_their_neighbours(monkeypatch):
    monkeypatch.setattr(_map, "_MAX_FITTED", 90)
    monkeypatch.setattr(_map, "_PER_REGION", 15)
    monkeypatch.setattr("networkvi.report.umap", lambda latent, seed: latent[:, :2])
    blob = np.repeat([0, 1, 2], [500, 300, 200])
    latent = np.random.default_rng(0).normal(50 * blob[:, None], 1, (1000, 20))
    assert (pd.crosstab(_map.Map(latent).clusters(), blob) > 0).sum(axis=1).eq(1).all()
    assert_allclose(_map.Map(latent).places(0), latent[:, :2], atol=8)


def test_a_rare_type_keeps_its_cluster_among_more_cells_than_are_fitted(monkeypatch):
    monkeypatch.setattr(_map, "_MAX_FITTED", 1000)
    monkeypatch.setattr(_map, "_PER_REGION", 25)
    is_rare = np.arange(30_000) % 1000 == 500  # A uniform sample would hold one.
    latent = np.random.default_rng(0).normal(5 * is_rare[:, None], 1, (len(is_rare), 10))
    clusters = _map.Map(latent).clusters(0.5)
    assert ((clusters == clusters[500]) == is_rare).all()


def test_small_groups_of_outliers_get_no_cluster_and_the_largest_comes_first(monkeypatch):
    monkeypatch.setattr(_map, "_MAX_FITTED", 1000)
    monkeypatch.setattr(_map, "_MIN_SHARE", 0.002)
    rng, sizes = np.random.default_rng(0), [20_000, 5000] + [30] * 10
    group = np.repeat(np.arange(12), sizes)
    # The second group is the widest, and so has most of the fitted cells.
    latent = (
        rng.normal(0, 30, (12, 5))[group] + rng.normal(size=(len(group), 5)) * (1 + 2 * (group == 1))[:, None]
    )
    codes = _map.Map(latent).clusters(0.01).codes
    assert codes.max() == 1 and (codes == group)[group < 2].all()


def test_planted_doublets_are_flagged():
    blood, rng = nvi.datasets.ifnb()[::2], np.random.default_rng(0)
    is_monocyte = blood.obs["cell_type"].str.contains("Mono|DC").to_numpy()
    first, second = (rng.choice(np.flatnonzero(side), 20) for side in (is_monocyte, ~is_monocyte))
    counts = sp.vstack([blood.X[first] + blood.X[second], blood.X], format="csr")
    cells = nvi.tl.Source.of(anndata.AnnData(counts, var=blood.var[[]]), None, None).cells
    scores, flags = _quality.doublets(cells, np.zeros(len(cells)), 0).to_numpy(float).T
    assert roc_auc_score(np.arange(len(cells)) < 20, scores) > 0.9
    assert flags[:20].mean() > 0.25 and flags[20:].mean() < 0.03


def test_the_resolution_follows_the_data_and_can_be_set():
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(900, 10)) + 8 * np.eye(10)[np.arange(900) % 3]
    assert len(_map.Map(latent).clusters().categories) == 3 < len(_map.Map(latent).clusters(2.0).categories)
