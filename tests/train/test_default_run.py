"""When a default run ends, which cells it reads, and what its steps update."""

import anndata as ad
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from numpy.testing import assert_allclose, assert_array_equal
from torch.testing import assert_close

from networkvi.data import Cells, Matrix
from networkvi.module import PulledBack
from networkvi.train import default_epochs
from networkvi.train._job import settled_end
from networkvi.train._runs import RunPlan


def n_epochs(model):
    return len(model.history["elbo_train"])


def test_a_loss_that_falls_more_slowly_settles_later():
    def end(losses, n_warm=1):
        return next(filter(None, (settled_end(losses[: n + 1], n_warm) for n in range(len(losses)))), None)

    epochs = np.arange(200)
    # exp(-t / 2k) - exp(-t / k) is 3% of the gain from t = 6.95 k on; the end is 10 / 7 of that.
    assert [end(500 + 100 * np.exp(-epochs / k)) for k in (2, 10)] == [20, 100]
    assert end(7 * np.exp(-epochs / 2)) == 20
    assert end(500.0 - epochs) is None
    assert end(500.0 + epochs) == 9 and end(500.0 + epochs, n_warm=7) == 20


@pytest.mark.parametrize(("n_cells", "expected"), [(300, 100), (100_000, 20), (10_000_000, 1)])
def test_no_default_run_visits_many_more_than_two_million_cells(n_cells, expected):
    assert default_epochs(n_cells) == expected


def test_a_new_model_stops_with_nearly_all_that_a_long_run_gains(toy):
    rates = []
    note = LambdaCallback(on_train_epoch_end=lambda t, _: rates.append(t.optimizers[0].param_groups[0]["lr"]))
    settled, brief, long = (toy.model(toy.adata(n_cells=600)) for _ in range(3))
    toy.train(settled, None, callbacks=note)
    assert 9 <= n_epochs(settled) < 80 and rates[-1] < 0.15 * max(rates)
    held_out = settled.validation_indices
    losses = [
        -float(model.get_elbo(indices=held_out))
        for model in (settled, toy.train(brief, 2), toy.train(long, 100))
    ]
    assert losses[0] - losses[2] < 0.1 * (losses[1] - losses[2])


@pytest.mark.parametrize("options", [{"early_stopping": False}, {"train_size": 1}, {"is_trained": True}])
def test_other_runs_take_all_their_epochs(toy, monkeypatch, options):
    monkeypatch.setattr("networkvi.train._job._MAX_EPOCHS", 15)
    monkeypatch.setattr("networkvi.train._job._SETTLED", 1)
    monkeypatch.setattr("networkvi.train._job._SETTLING_STEPS", 1)
    model, options = toy.model(toy.adata()), dict(options)
    if options.pop("is_trained", False):
        assert n_epochs(toy.train(model, None)) == 9
    done = n_epochs(model) if model.is_trained else 0
    assert n_epochs(toy.train(model, None, **options)) == done + 15


def test_a_run_that_must_go_on_past_its_end_keeps_the_last_rate(toy, monkeypatch):
    monkeypatch.setattr("networkvi.train._job._SETTLED", 1)
    monkeypatch.setattr("networkvi.train._job._SETTLING_STEPS", 1)
    rates = []
    note = LambdaCallback(on_train_epoch_end=lambda t, _: rates.append(t.optimizers[0].param_groups[0]["lr"]))
    toy.train(toy.model(toy.adata()), None, min_epochs=12, callbacks=note)
    assert rates[9:] == pytest.approx([0.001] * 3)


@pytest.fixture
def atlas(toy, monkeypatch):
    """Of 6,000 cells, 30 are of a kind of their own, and 20 in a batch of their own. A sketch has 600."""
    for name, value in {"N_SKETCHED": 600, "_N_POOLED": 5000, "_N_REGIONS": 12}.items():
        monkeypatch.setattr(f"networkvi.infer._sketch.{name}", value)
    monkeypatch.setattr("networkvi.train._job._SETTLED", 1)
    monkeypatch.setattr("networkvi.train._job._SETTLING_STEPS", 1)
    data = toy.adata(n_cells=6000)
    counts, data.obs["is_rare"] = data.X.toarray(), np.arange(6000) % 200 == 7
    counts[data.obs["is_rare"], 30:] += 12
    data.X = type(data.X)(counts)
    data.obs["batch"] = np.where(np.arange(6000) % 300 == 11, "small", data.obs["batch"])
    return data


def test_an_atlas_is_trained_on_a_sketch_that_keeps_what_is_rare(toy, atlas):
    model = toy.train(toy.model(atlas), None)
    parts = model.train_indices, model.validation_indices, model.test_indices
    assert list(map(len, parts)) == [540, 60, 5400] and len(np.unique(np.concatenate(parts))) == 6000
    used = atlas.obs.iloc[np.r_[parts[:2]]]
    # An even sample would hold 3 and 2.
    assert used["is_rare"].sum() >= 20 and (used["batch"] == "small").sum() == 20
    assert len(toy.train(toy.model(atlas), 1, batch_size=2000).train_indices) == 5400


@pytest.mark.parametrize("is_held", [True, False])
def test_a_sketch_holds_its_cells_counts(toy, monkeypatch, is_held):
    monkeypatch.setattr("networkvi.data._matrix._MAX_HELD", 2**30 * is_held)
    mdata = toy.mudata()
    mdata.mod["prot"] = mdata["prot"][::2].copy()
    cells, chosen = toy.model(mdata)._cells(None), np.arange(1, 180, 3)
    part = cells.take(chosen)
    assert len(part) == 60 and (part.codes == cells.codes[chosen]).all()
    for name in cells.matrices:
        assert_array_equal(
            part.counts(name, np.arange(60)[::-1]).toarray(), cells.counts(name, chosen[::-1]).toarray()
        )


def test_training_reads_only_samples_of_an_atlas_and_the_embedding_each_cell_once(
    toy, atlas, tmp_path, monkeypatch
):
    for name in ("infer._integration._N_CELLS", "infer._fitted._SAMPLE", "infer._sketch._N_POOLED"):
        monkeypatch.setattr(f"networkvi.{name}", 700)
    atlas.write_h5ad(tmp_path / "atlas.h5ad")
    model, reads, read = toy.model(ad.read_h5ad(tmp_path / "atlas.h5ad", backed="r")), [], Matrix._from_disk
    monkeypatch.setattr(Matrix, "_from_disk", lambda self, rows: (reads.append(rows), read(self, rows))[1])
    toy.train(model, None, checkpoint_dir=tmp_path / "run")
    assert sum(map(len, reads)) < 6000
    reads.clear()
    model.get_latent_representation()
    assert_array_equal(np.concatenate(reads), np.arange(6000))


@pytest.mark.parametrize("n_done", [3, 7])
def test_a_run_on_a_sketch_resumes_from_any_start_as_an_unbroken_one(toy, atlas, tmp_path, n_done):
    """The end is fixed after six epochs."""
    stop = LambdaCallback(on_train_epoch_start=lambda trainer, _: 1 / (trainer.current_epoch - n_done))
    unbroken = toy.train(toy.model(atlas), None)
    with pytest.raises(ZeroDivisionError):
        toy.train(toy.model(atlas), None, checkpoint_dir=tmp_path, callbacks=stop)
    for _ in range(2):
        resumed = toy.model(atlas)
        torch.nn.init.normal_(resumed.module.encoders["rna"].head.weight)
        toy.train(resumed, None, checkpoint_dir=tmp_path)
        assert n_epochs(resumed) == 9 and resumed.history["elbo_train"].equals(unbroken.history["elbo_train"])
        assert_array_equal(resumed.get_latent_representation(), unbroken.get_latent_representation())


def test_ranks_agree_on_the_sketch_and_the_end(toy, atlas):
    model = toy.train(toy.model(atlas), None, accelerator="cpu", devices=2)
    assert 9 <= n_epochs(model) < 100 and len(model.train_indices) == 540


@pytest.mark.parametrize("attention", [False, True])
def test_the_pulled_back_layer_gives_the_results_and_other_gradients_of_the_edges(toy, attention):
    model = toy.trained(toy.mudata(), covariate_attention=attention)
    module, batch = model.module, Cells(model.adata, model._fitted.layout).read(np.arange(50))

    def step():
        torch.manual_seed(0)
        module.zero_grad()
        (loss := module(batch)[2].loss).backward()
        return {"loss": loss} | {name: p.grad for name, p in module.named_parameters() if p.grad is not None}

    whole = step()
    with PulledBack(module).in_use():
        held = step()
    assert {name.split(".")[2] for name in whole.keys() - held.keys()} == {"genes", "terms", "read_nodes"}
    assert_close(held, {name: whole[name] for name in held})


def test_the_ontology_learns_in_turns_and_every_step_reads_its_latest_weights(toy):
    model, seen, errors = toy.model(toy.adata()), [], []
    encoder = model.module.encoders["rna"]

    def check(module, _):
        if module.pulled is not None:
            errors.append(float((module.pulled - module.pull_back(module.read_nodes).detach()).abs().max()))

    encoder.register_forward_pre_hook(check)
    note = LambdaCallback(
        on_train_batch_start=lambda *_: seen.append(encoder.terms.edges.theta.detach().clone())
    )
    toy.train(model, 3, callbacks=note)
    assert np.flatnonzero(torch.stack(seen).diff(dim=0).any(1)).tolist() == [0, 16]
    assert len(errors) > 15 and max(errors) == 0 and encoder.pulled is None


def test_runs_of_steps_end_where_single_steps_do(toy, monkeypatch):
    calls, step = [], RunPlan._step
    monkeypatch.setattr(RunPlan, "_step", lambda *given: calls.append(step(*given)))
    monkeypatch.setattr(RunPlan, "run_length", 4)
    each_step = LambdaCallback(on_train_batch_end=lambda *_: None)
    single = toy.train(toy.model(toy.mudata()), 3, accelerator="cpu", callbacks=each_step)
    assert not calls
    runs = toy.train(toy.model(toy.mudata()), 3, accelerator="cpu")
    assert len(calls) == 18
    assert_close(runs.module.state_dict(), single.module.state_dict(), rtol=0, atol=0)
    assert_allclose(runs.history["elbo_validation"], single.history["elbo_validation"])
