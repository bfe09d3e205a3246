"""Which features are modelled, and how other data's are matched to them."""

import warnings

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from networkvi import NETWORKVI
from networkvi.data import registration_of


def features(data, **setup):
    (NETWORKVI.setup_mudata if isinstance(data, md.MuData) else NETWORKVI.setup_anndata)(data, **setup)
    return registration_of(data).layout.features


def table(names, **columns):
    return ad.AnnData(np.ones((3, len(names)), dtype="f4"), var=pd.DataFrame(columns, index=list(names)))


@pytest.mark.parametrize(
    "columns",
    [
        {"feature_type": ["protein_coding", "snRNA", "lncRNA"]},
        {"feature_types": ["mRNA", "miRNA", None]},
        {"feature_types": ["Gene Expression", None, "nan"]},
    ],
)
def test_biotypes_and_gaps_leave_no_gene_out(columns):
    with warnings.catch_warnings(action="error"):
        assert features(table("ABC", **columns)) == {"rna": ["A", "B", "C"]}


def test_hashtags_and_controls_are_left_out_with_a_warning():
    kinds = dict.fromkeys(["ERCC1", "HTR2A", "NegPrb3", "SystemControl12", "ERCC-00002"], "Gene Expression")
    kinds |= dict.fromkeys(
        ["CD4", "IgG1_control", "HTO_1", "Hashtag2_TotalSeqB", "CMO301"], "Antibody Capture"
    )
    kinds |= {"sg1": "CRISPR Guide Capture", "x": "Negative Control Probe"}
    with pytest.warns(UserWarning, match="8 of the 12 features of adata.X are not modelled.*'NegPrb3'"):
        found = features(table(kinds, feature_types=list(kinds.values())))
    assert found == {"rna": ["ERCC1", "HTR2A"], "protein": ["CD4", "IgG1_control"]}
    with pytest.warns(UserWarning, match=r"2 of the 2 features of mdata\['adt'\]"):
        assert list(features(md.MuData({"rna": table("AB"), "adt": table(["HTO-A", "HTO-B"])}))) == ["rna"]


def test_a_model_that_has_a_control_among_its_features_keeps_reading_it(toy, monkeypatch):
    adata = toy.adata()
    adata.var_names = [*adata.var_names[:-1], "NegPrb1"]
    with monkeypatch.context() as patch:  # as an earlier release set it up
        patch.setattr("networkvi.data._register.without_controls", lambda tables: tables)
        model = toy.model(adata)
    assert (model._cells(adata.copy()).counts("rna", np.arange(180)) != adata.X).nnz == 0


def test_guesses_and_gaps_are_warnings(toy, rna_model, trimodal_model):
    mdata = toy.mudata()
    with pytest.warns(UserWarning) as said:
        features(md.MuData({"rna": mdata["rna"], "x": mdata["prot"], "airr": table("AB")}))
        rna_model.get_latent_representation(rna_model.adata[:, :39])
        trimodal_model.get_latent_representation(mdata["rna"])
    for part in ("['x'] is taken as protein", "['airr'] is not modelled", "39 of the model's 40", "no atac"):
        assert any(part in str(warning.message) for warning in said), part


def test_counts_in_raw_are_used_in_memory_and_from_disk(toy, tmp_path):
    plain = toy.adata()
    plain.var["keep"] = np.arange(40) < 36
    adata = ad.AnnData(
        plain.X.log1p()[:, :38], plain.obs, plain.var[:38], raw={"X": plain.X, "var": plain.var[[]]}
    )
    expected = toy.trained(plain, {"mask_var": "keep"}, 1).get_latent_representation()
    model = toy.trained(adata, {"mask_var": "keep", "use_raw": True}, 1)
    adata.write_h5ad(tmp_path / "a.h5ad")
    padded = NETWORKVI.prepare_query_anndata(adata, model, inplace=False)
    assert (plain.X[:, :36] != padded.X).nnz == 0
    for data in (None, plain, padded, ad.read_h5ad(tmp_path / "a.h5ad", backed="r")):
        assert_array_equal(model.get_latent_representation(data), expected)


@pytest.mark.parametrize("base", [np.e, 2])
def test_normalised_values_are_not_offered_as_fractions(toy, base):
    adata = toy.adata()
    adata.X = sp.csr_matrix(adata.X.multiply(1e4 / adata.X.sum(1))).log1p() / np.log(base)
    with pytest.raises(ValueError, match="The values are normalised") as caught:
        features(adata)
    assert "fractions" not in str(caught.value)


def test_other_data_are_aligned_by_id_and_through_rewritten_punctuation(toy):
    adata = toy.adata()
    adata.var["gene_ids"] = [f"ENSG{i:011}" for i in range(40)]
    adata.var_names = [*adata.var_names[:-1], "HLA-X_1"]
    model, other = toy.model(adata), adata[:, ::-1].copy()
    renamed = {"GENE0": "GENE1", "GENE1": "GENE0", "GENE2": "NEWER"}
    other.var_names = [renamed.get(name, name) for name in other.var_names]
    by_id = ad.AnnData(adata.X, adata.obs, pd.DataFrame(index=list(adata.var["gene_ids"] + ".7")))
    from_r = ad.AnnData(adata.X, adata.obs, pd.DataFrame(index=[*adata.var_names[:-1], "HLA.X.1"]))
    for data in (other, by_id, from_r):
        assert (model._cells(data).counts("rna", np.arange(180)) != adata.X).nnz == 0


@pytest.mark.parametrize(
    ("form", "part", "value"),
    [("csr", "indices", 40), ("csr", "indices", -1), ("csr", "indptr", 10**6), ("csc", "indices", 180)],
)
def test_a_sparse_matrix_that_points_outside_itself_is_refused(toy, tmp_path, form, part, value):
    adata = toy.adata()
    adata.X = adata.X.asformat(form)
    getattr(adata.X, part)[5] = value
    adata.write_h5ad(tmp_path / "a.h5ad")
    for data in (adata, ad.read_h5ad(tmp_path / "a.h5ad", backed="r")):
        with pytest.raises(ValueError, match="adata.X is damaged"):
            features(data)
