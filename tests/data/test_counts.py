import warnings

import anndata as ad
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from networkvi import NETWORKVI


def unsorted(matrix):
    """The same matrix with reversed indices, every entry stored as two halves, and a stored zero."""
    rows = [row.indices[::-1] for row in matrix]
    indices = np.concatenate([np.r_[row, row, 0] for row in rows])
    data = np.concatenate([np.r_[row.data[::-1] - 1, np.ones(row.nnz), 0] for row in matrix])
    indptr = np.r_[0, np.cumsum([2 * len(row) + 1 for row in rows])]
    return sp.csr_matrix((data.astype("f4"), indices, indptr), matrix.shape)


FORMS = {
    "dense": lambda x: x.toarray(),
    "csc": sp.csc_matrix,
    "csr_array": sp.csr_array,
    "unsorted": unsorted,
    "int": lambda x: x.astype(np.int64),
    "uint16": lambda x: x.toarray().astype(np.uint16),
    "float64": lambda x: x.astype(np.float64),
}


@pytest.fixture(scope="module")
def clean(toy):
    return toy.trained(toy.adata()).get_latent_representation()


@pytest.mark.parametrize("form", FORMS)
def test_any_matrix_trains_to_the_same_result_and_is_untouched(toy, clean, form):
    adata = toy.adata()
    adata.X = FORMS[form](adata.X)
    before = adata.copy()
    assert_array_equal(toy.trained(adata).get_latent_representation(), clean)
    assert (type(adata.X), adata.X.dtype) == (type(before.X), before.X.dtype)
    for part in ("data", "indices") if sp.issparse(adata.X) else ("T",):
        assert_array_equal(getattr(adata.X, part), getattr(before.X, part))
    assert adata.obs.equals(before.obs) and adata.var.equals(before.var) and not adata.uns


def test_a_layer_a_view_and_a_feature_mask_train_to_the_same_result(toy, clean):
    adata = toy.adata()
    adata.layers["counts"], adata.X = adata.X, adata.X.log1p()
    assert_array_equal(toy.trained(adata, {"layer": "counts"}).get_latent_representation(), clean)

    view = ad.concat([toy.adata(), toy.adata(seed=1)])[:180]
    assert_array_equal(toy.trained(view).get_latent_representation(), clean)
    assert view.is_view

    extra = toy.adata(seed=1)
    wide = ad.AnnData(sp.hstack([extra.X, toy.adata().X], "csr"), toy.adata().obs)
    wide.var_names = [*(f"other{i}" for i in range(40)), *extra.var_names]
    wide.var["keep"] = np.arange(80) >= 40
    assert_array_equal(toy.trained(wide, {"mask_var": "keep"}).get_latent_representation(), clean)


@pytest.mark.parametrize("store", ["h5ad", "dense h5ad", "csc h5ad", "zarr"])
def test_data_on_disk_give_the_same_results_and_train(toy, rna_model, tmp_path, store):
    adata = toy.adata()
    adata.X = FORMS.get(store.split()[0], sp.csr_matrix)(adata.X)
    if store == "zarr":
        adata.write_zarr(tmp_path / "a.zarr")
        counts = ad.io.sparse_dataset(zarr.open_group(tmp_path / "a.zarr", mode="r")["X"])
        stored = ad.AnnData(counts, adata.obs, adata.var)
    else:
        adata.write_h5ad(tmp_path / "a.h5ad")
        stored = ad.read_h5ad(tmp_path / "a.h5ad", backed="r")
    cells = [170, 3, 3, 90, 4]
    expected = rna_model.get_latent_representation()[cells]
    assert_allclose(rna_model.get_latent_representation(stored, indices=cells), expected, atol=1e-5)
    elbo = toy.trained(stored, max_epochs=5).history["elbo_train"].to_numpy()
    assert elbo[-1] < 0.97 * elbo[0]


@pytest.mark.parametrize("value", [np.nan, np.inf, -1.0, 0.5])
@pytest.mark.parametrize("form", ["dense", "csr_array", "csc"])
def test_one_bad_value_is_named_at_setup(toy, value, form):
    adata = toy.adata(n_cells=2500)
    counts = adata.X.toarray()
    counts[2400, 33] = value
    adata.X = FORMS[form](sp.csr_matrix(counts))
    with pytest.raises(ValueError, match="cell 'cell0-2400', feature 'GENE33'"):
        NETWORKVI.setup_anndata(adata)


def test_normalised_counts_are_refused_with_the_place_of_the_raw_ones(toy):
    adata = toy.adata()
    adata.raw = adata.copy()
    adata.X = adata.X.log1p()
    with pytest.raises(ValueError, match=r"adata\.raw is: pass use_raw=True"):
        NETWORKVI.setup_anndata(adata)
    adata.layers["scaled"], adata.layers["umi"] = adata.X.copy(), adata.raw.X
    with pytest.raises(ValueError, match=r"adata\.layers\['umi'\] is: pass layer='umi'"):
        NETWORKVI.setup_anndata(adata)


def test_fractions_need_the_override(toy):
    adata = toy.adata()
    adata.X = adata.X * 0.9
    with pytest.raises(ValueError, match="allow_fractions=True"):
        NETWORKVI.setup_anndata(adata)
    assert toy.trained(adata, {"allow_fractions": True}).get_elbo().isfinite()


def test_counts_normalised_after_training_are_noticed(toy):
    model = toy.trained(toy.adata())
    np.log1p(model.adata.X.data, out=model.adata.X.data)
    with pytest.raises(ValueError, match="not raw counts"):
        model.get_latent_representation()


def test_empty_cells_give_a_warning_and_finite_results(toy):
    mdata = toy.mudata()
    for part in mdata.mod.values():
        part.X = sp.csr_matrix(part.X.multiply(np.arange(180)[:, None] >= 3))
    with pytest.warns(UserWarning, match="3 cells have no counts"):
        model = toy.trained(mdata)
    results = (
        model.get_latent_representation(),
        model.get_term_activity().X,
        model.get_normalized_expression(),
    )
    assert all(np.isfinite(np.asarray(result)).all() for result in results) and model.get_elbo().isfinite()


@pytest.mark.parametrize("n_cells", [1, 2, 33])
def test_any_number_of_cells_trains_and_none_is_dropped(toy, n_cells):
    model = toy.train(toy.model(toy.adata(n_cells=n_cells)), train_size=1.0)
    latent = model.get_latent_representation(batch_size=32)
    assert latent.shape == (n_cells, 4) and np.isfinite(latent).all()
    assert_allclose(model.get_latent_representation(indices=[-1]), latent[-1:], atol=1e-5)


@pytest.mark.parametrize("key", [None, "one"])
def test_one_batch_has_no_adversary(toy, key):
    adata = toy.adata()
    adata.obs["one"] = 7
    model = toy.train(toy.model(adata, {"batch_key": key}), adversary=True)
    assert model.module.adversary is None and model.get_elbo().isfinite()


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ({"batch_key": "Bach"}, "Did you mean 'batch'"),
        ({"layer": "count"}, "no layer 'count'"),
        ({"batch_key": "holed"}, r"obs\['holed'\] is missing for 1 cells"),
        ({"categorical_covariate_keys": "holed"}, r"obs\['holed'\] is missing"),
        ({"continuous_covariate_keys": ["holed"]}, r"obs\['holed'\] is missing"),
        ({"continuous_covariate_keys": ["donor"]}, "needs finite numbers"),
        ({"batch_key": "batch", "categorical_covariate_keys": ["batch"]}, "named twice"),
        ({"protein_expression_obsm_key": "adt"}, "no key 'adt'"),
        ({"mask_var": "hvg"}, "no column 'hvg'"),
    ],
)
def test_bad_keys_and_columns_are_named(toy, setup, message):
    adata = toy.adata()
    adata.obs["holed"] = np.r_[np.nan, np.ones(179)]
    with pytest.raises(ValueError, match=message):
        NETWORKVI.setup_anndata(adata, **setup)


def test_a_copy_needs_its_own_setup_and_a_later_subset_does_not(toy):
    adata = toy.adata()
    NETWORKVI.setup_anndata(adata)
    with pytest.raises(ValueError, match="Call NETWORKVI.setup_anndata"):
        NETWORKVI(adata.copy(), prior=toy.prior)
    adata._inplace_subset_var(np.arange(30))
    assert list(NETWORKVI(adata, prior=toy.prior).prior["rna"].features) == list(adata.var_names)


def test_repeated_feature_names_are_kept_apart(toy):
    adata = toy.adata()
    with warnings.catch_warnings(action="ignore"):
        adata.var_names = ["GENE1", *adata.var_names[1:]]
    columns = toy.trained(adata).get_normalized_expression().columns
    assert list(columns[:2]) == ["GENE1", "GENE1-1"] and list(adata.var_names[:2]) == ["GENE1", "GENE1"]


def test_data_that_are_cut_in_place_count_as_a_copy_would(toy):
    cut, other = toy.model(toy.adata()), toy.model(toy.adata())
    cut.adata._inplace_subset_obs(np.arange(100))
    cut.adata._inplace_subset_var(np.arange(36))
    other.adata = cut.adata.copy()
    for model in (cut, other):
        with pytest.warns(UserWarning, match="36 of the model's 40"):
            toy.train(model, 1)
    assert_array_equal(cut.get_term_activity().X, other.get_term_activity().X)
