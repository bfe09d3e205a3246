"""What a user of scvi-tools expects works, or is refused by name."""

import pytest
import scvi
from numpy.testing import assert_array_equal

from networkvi import NETWORKVI


def test_scvi_tools_arguments_work(toy, rna_model, tmp_path, capsys):
    rna_model.save(tmp_path, save_anndata=True)
    assert (bare := NETWORKVI.load(tmp_path, adata=False)).adata is None
    bare.view_registry()
    assert "n_batch" in capsys.readouterr().out
    assert_array_equal(
        rna_model.get_normalized_expression(return_numpy=True)[:, 0],
        rna_model.get_normalized_expression()["GENE0"],
    )
    assert rna_model.transfer_fields(toy.adata(n_cells=7)).summary_stats.n_cells == 7
    assert len(toy.train(toy.model(toy.adata()), 1, train_size=None).train_indices) == 162
    stored = scvi.model.base._save_load._load_saved_files(tmp_path, load_adata=False)[0]
    assert stored["init_params_"]["non_kwargs"]["n_latent"] == 4  # The hub's model card reads this.


def test_the_batch_size_of_the_settings_is_used(rna_model, monkeypatch):
    inference, sizes = rna_model.module.inference, []
    monkeypatch.setattr(scvi.settings, "batch_size", 100)
    monkeypatch.setattr(rna_model.module, "inference", lambda b: sizes.append(b.n_cells) or inference(b))
    rna_model.get_latent_representation()
    assert sizes == [100, 80]


def test_the_rest_is_refused_by_name(rna_model):
    for name in ("register_manager", "posterior_predictive_sample", "update_setup_method_args"):
        with pytest.raises(NotImplementedError, match=f"does not support {name}"):
            getattr(rna_model, name)(None)
    with pytest.raises(AttributeError, match="keeps no trainer.*model.history"):
        rna_model.trainer  # noqa: B018


def test_options_that_would_do_nothing_or_fail_say_so(toy, rna_model):
    with pytest.warns(UserWarning, match="covariate_attention has no effect"):
        toy.model(toy.adata(), encoder="genes", covariate_attention=True)
    with pytest.warns(UserWarning, match="reference's average"):
        table = rna_model.perturb("GENE0", adata=toy.adata(batches=["new"]))
    assert table.set_index("id")["change"]["T0"] < 0
