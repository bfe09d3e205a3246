"""Scripts written for the published networkvi 0.2."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scvi
from numpy.testing import assert_allclose, assert_array_equal

from networkvi.model import NETWORKVI

IDS = np.array([f"ENSG9{i:010d}" for i in range(40)], dtype=object)
QUIET = {"enable_progress_bar": False, "batch_size": 64}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """An ontology of a root, a middle term and three leaves, whose annotations lie in two GAFs."""
    folder = tmp_path_factory.mktemp("published")
    parents = {1: None, 2: 1, 3: 2, 4: 2, 5: 1}
    stanzas = [
        f"[Term]\nid: GO:{t:07d}\nname: term {t}\nnamespace: biological_process\n"
        + f"is_a: GO:{p or 0:07d}\n" * bool(p)
        for t, p in parents.items()
    ]
    (folder / "go.obo").write_text("format-version: 1.2\n\n" + "\n".join(stanzas))
    rows = [
        f"Ensembl\t{id_}\tS{i}\t\tGO:{3 + i // 10:07d}\tPMID:1\tIDA\t\tP"
        "\t\t\tprotein\ttaxon:9606\t20200101\tX\t\t\n"
        for i, id_ in enumerate(IDS[:30])
    ]
    for name, part in (("a.gaf", rows[:15]), ("b.gaf", rows[15:])):
        (folder / name).write_text("!gaf-version: 2.1\n" + "".join(part))
    pd.DataFrame({"gene1": IDS[:5], "gene2": IDS[10:15], "combined_score": 900}).to_csv(folder / "string.csv")
    return {
        "obo_file": str(folder / "go.obo"),
        "map_ensembl_go": [str(folder / "a.gaf"), str(folder / "b.gaf")],
        "gene_layer_interaction_source": str(folder / "string.csv"),
    }


def padded(toy, **options):
    """Genes then peaks, under names that do not say which; the first 40 cells have no ATAC."""
    mdata = toy.mudata(**options)
    peaks = mdata["atac"].X.multiply(np.arange(mdata.n_obs)[:, None] >= 40)
    adata = ad.AnnData(sp.hstack([mdata["rna"].X, peaks], "csr"), mdata.obs.copy())
    adata.var_names = [f"feature{i}" for i in range(100)]
    adata.obsm["protein_expression"] = mdata["prot"].to_df()
    return adata


def build(toy, files, without=(), **options):
    adata, scvi.settings.seed = padded(toy), 0
    NETWORKVI.setup_anndata(
        adata,
        batch_key="batch",
        protein_expression_obsm_key="protein_expression",
        categorical_covariate_keys=["donor"],
        continuous_covariate_keys=["age"],
    )
    arguments = {
        "n_genes": 40,
        "n_regions": 60,
        "n_proteins": 8,
        "ensembl_ids_genes": np.r_[IDS[:38], [np.nan, ""]],
        "ensembl_ids_regions": pd.Series([IDS[i // 2] if i % 9 else None for i in range(60)]),
        "ensembl_ids_proteins": [IDS[10 * (i % 3) + i // 3] for i in range(8)],
        **files,
        **options,
    }
    return NETWORKVI(adata, **{name: value for name, value in arguments.items() if name not in without})


def test_a_whole_script_runs(toy, files):
    model = build(
        toy,
        files,
        expression_gene_layer_type="interaction",
        accessibility_gene_layer_type="standard",
        protein_gene_layer_type="standard",
        layers_encoder_type="go",
        standard_gene_size=4,
        standard_go_size=2,
        n_layers_encoder=5,
        encode_covariates=True,
        deeply_inject_covariates=True,
        fully_paired=False,
        modality_weights="moe",
        modality_penalty="Jeffreys",
        gene_likelihood="zinb",
    )
    model.train(max_epochs=10, adversarial_mixing=True, save_best=True, **QUIET)
    assert [len(wiring.features) for wiring in model.prior.values()] == [40, 8, 60]
    assert [len(wiring.pair_source) for wiring in model.prior.values()] == [10, 0, 0]
    assert model.prior["rna"].matches["in_prior"].sum() == 30
    spaces = [
        model.get_latent_representation(modality=m)
        for m in ("joint", "expression", "accessibility", "protein")
    ]
    assert np.isfinite(spaces).all() and len({space.tobytes() for space in spaces}) == 4

    importances = model.get_go_gene_importances(labels_column="kind").query("modality == 'rna'")
    best = importances.groupby("group", observed=True)["term"].first()
    assert list(best) == ["GO:0000003", "GO:0000004", "GO:0000005"]
    screen = model.get_perturbation_go_gene_importances(labels_column="kind")
    assert set(screen["modality"]) == {"rna", "protein", "atac"} and screen["latent_shift"].max() > 0
    attention = model.calculate_covariate_attention(labels_column="kind")
    assert (
        set(attention["covariate"]) == {"batch", "donor", "age"}
        and attention["attention"].between(0, 1).all()
    )

    query = padded(toy, seed=1, batches=["new"])[:, 95:3:-1].copy()
    NETWORKVI.prepare_query_anndata(query, model)
    assert list(query.var_names) == list(model.adata.var_names)
    frozen = NETWORKVI.load_query_data(query, model, freeze=True)
    opened = NETWORKVI.load_query_data(query, model, freeze=True, unfreeze_first_layers=True)
    for mapped in (frozen, opened):
        mapped.train(max_epochs=2, weight_decay=0.0, **QUIET)
        assert not np.isnan(mapped.get_term_activity(modality="accessibility").X[40:]).any()
    assert_allclose(frozen.get_latent_representation(model.adata), spaces[0], atol=1e-6)
    assert not np.allclose(opened.get_latent_representation(model.adata), spaces[0], atol=1e-4)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"modality_weights": "equal"}, {"mixing": "mean"}),
        ({"modality_weights": "universal"}, {"mixing": "weighted"}),
        ({"modality_weights": "cell", "modality_penalty": "MMD"}, {"mixing": "gate", "alignment": "mmd"}),
        ({"modality_penalty": "None"}, {"alignment": None}),
        ({"standard_gene_size": 3, "standard_go_size": 4}, {"gene_units": 3, "term_units": 4}),
        ({"encode_covariates": True, "deeply_inject_covariates": True}, {"covariate_attention": True}),
        ({"protein_gene_layer_type": "none"}, {"encoder": {"rna": "go", "protein": "dense", "atac": "go"}}),
        ({"layers_encoder_type": "linear"}, {"encoder": dict.fromkeys(["rna", "protein", "atac"], "genes")}),
    ],
)
def test_each_argument_has_its_effect(toy, files, old, new):
    architecture = vars(build(toy, files, **old).module.architecture)
    assert {name: architecture[name] for name in new} == new


def test_the_depth_limits_the_ontology(toy, files):
    assert list(build(toy, files, n_layers_encoder=1).prior["rna"].term_names) == [
        "term 2",
        "term 5",
        "term 1",
    ]


def test_the_training_arguments_have_their_effect(toy):
    def latent(**options):
        model = toy.train(toy.model(toy.adata()), early_stopping=False, **options)
        return model.get_latent_representation(), "elbo_validation" in model.history

    assert_array_equal(latent(adversarial_mixing=True)[0], latent(adversary=True)[0])
    assert not np.array_equal(latent(adversarial_mixing=False)[0], latent(adversary=True)[0])
    assert latent(save_best=True)[1] and not latent(save_best=False)[1]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_genes": 39}, ValueError, "n_genes is 39"),
        ({"n_proteins": 0}, ValueError, "n_proteins is 0"),
        ({"ensembl_ids_proteins": IDS[:3]}, ValueError, "3 entries for 8 proteins"),
        ({"fully_paired": True}, ValueError, "40 cells have no atac"),
        ({"without": ["obo_file"]}, ValueError, "go together"),
        (
            {"without": ["gene_layer_interaction_source"], "protein_gene_layer_type": "interaction"},
            ValueError,
            "needs",
        ),
        ({"layers_encoder_type": "sparse"}, ValueError, "'go', 'linear'"),
        ({"deeply_inject_covariates": True, "encode_covariates": False}, ValueError, "covariate_attention"),
        ({"modality_weights": "equal", "mixing": "gate"}, TypeError, "pass only mixing"),
        ({"n_layers_decoder": 2}, TypeError, "n_layers_decoder"),
    ],
)
def test_an_argument_that_cannot_have_its_effect_is_refused(toy, files, options, error, message):
    with pytest.raises(error, match=message):
        build(toy, files, **options)


def test_an_argument_that_others_leave_without_effect_is_reported(toy, files):
    types = {f"{name}_gene_layer_type": "standard" for name in ("expression", "accessibility", "protein")}
    with pytest.warns(UserWarning, match="gene_layer_interaction_source is unused"):
        build(toy, files, **types)
