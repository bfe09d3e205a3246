import numpy as np
import pandas as pd
import pytest
import scvi
import torch
from lightning.pytorch.callbacks import Callback, EarlyStopping
from lightning.pytorch.loggers import CSVLogger
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles


class AtEpochEnd(Callback):
    def __init__(self, act):
        self.act = act

    def on_train_epoch_end(self, trainer, plan):
        self.act(trainer, plan.module)


def weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


def test_the_same_seed_gives_the_same_result_and_another_does_not(toy):
    first, again, other = (
        toy.trained(toy.mudata(), seed=seed).get_latent_representation() for seed in (1, 1, 2)
    )
    assert_array_equal(first, again)
    assert not np.allclose(first, other, atol=0.01)


def test_the_split_is_fixed_without_a_seed_and_history_goes_on(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = toy.model(toy.adata())
    scvi.settings.seed = None
    first = toy.train(model, train_size=0.6, validation_size=0.25).validation_indices
    assert_array_equal(toy.train(model, 3, train_size=0.6, validation_size=0.25).validation_indices, first)
    parts = model.train_indices, model.validation_indices, model.test_indices
    assert [len(part) for part in parts] == [108, 45, 27] and len(set(np.concatenate(parts))) == 180
    assert list(model.history["elbo_validation"].index) == [0, 1, 2, 3, 4] and not list(tmp_path.iterdir())
    assert_array_equal(toy.train(model, shuffle_set_split=False).validation_indices, np.arange(162, 180))


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [0.5, 1, 1, 1, 1, 1]), ({"n_epochs_kl_warmup": 4, "max_kl_weight": 2}, [0.5, 1, 1.5, 2, 2, 2])],
)
def test_the_warm_up_fits_the_run(toy, options, expected):
    model = toy.train(toy.model(toy.adata()), 6, plan_kwargs=options)
    assert_allclose(model.history["kl_weight"]["kl_weight"], expected)


@pytest.mark.parametrize("restore_best", [None, False])
def test_early_stopping_ends_at_the_best_weights(toy, restore_best):
    seen = []

    def spoil(trainer, module):
        seen.append(weights(module))
        if trainer.current_epoch >= 3:
            module.decoders["rna"].logits.bias.data += torch.linspace(-2, 2, 40)

    options = {
        "early_stopping_patience": 2,
        "plan_kwargs": {"n_epochs_kl_warmup": 0},
        "restore_best": restore_best,
    }
    model = toy.train(toy.model(toy.adata()), 50, callbacks=[AtEpochEnd(spoil)], **options)
    elbo = model.history["elbo_validation"]["elbo_validation"]
    assert len(elbo) == elbo.argmin() + 3 <= 6
    assert weights(model.module).equal(seen[elbo.argmin()]) == (restore_best is None)


def test_a_loss_that_is_not_finite_stops_at_once_and_keeps_the_last_good_weights(toy):
    steps, good = [], []

    class Poison(Callback):
        def on_train_epoch_start(self, trainer, plan):
            good.append(weights(plan.module))

        def on_train_batch_end(self, trainer, plan, *_):
            steps.append(trainer.global_step)
            if trainer.global_step == 8:
                plan.module.encoders["rna"].head.bias.data.fill_(np.nan)

    model = toy.model(toy.adata())
    with pytest.raises(FloatingPointError, match="not finite in epoch 2"):
        toy.train(model, 5, callbacks=Poison())
    assert steps[-1] == 8 and weights(model.module).equal(good[1])
    assert np.isfinite(model.get_latent_representation()).all()


def test_ctrl_c_keeps_what_was_learned(toy):
    def interrupt(trainer, module):
        if trainer.current_epoch == 2:
            raise KeyboardInterrupt

    model = toy.model(toy.adata())
    before = model.get_elbo()
    with pytest.raises(KeyboardInterrupt):
        toy.train(model, 50, callbacks=[AtEpochEnd(interrupt)])
    assert model.is_trained and model.get_elbo() > before


def test_lightnings_arguments_are_honoured(toy, tmp_path, capsys):
    steps = []
    callbacks = [AtEpochEnd(lambda trainer, _: steps.append(trainer.global_step))]
    callbacks.append(EarlyStopping("elbo_validation", mode="max", patience=1, min_delta=1e6))
    options = {"accumulate_grad_batches": 2, "gradient_clip_val": 1.0, "limit_train_batches": 4}
    options |= {"logger": CSVLogger(tmp_path), "enable_progress_bar": True, "early_stopping": False}
    toy.train(toy.model(toy.adata()), 9, callbacks=callbacks, **options)
    assert steps == [2, 4] and "Epoch 2/9" in capsys.readouterr().err
    assert "elbo_train" in next(tmp_path.rglob("metrics.csv")).read_text()


@pytest.mark.parametrize("precision", ["bf16-mixed", "64-true"])
def test_other_precisions_learn_about_the_same(toy, precision):
    plain, other = (toy.train(toy.model(toy.mudata()), 4, precision=p) for p in ("32-true", precision))
    assert_allclose(other.history["elbo_train"], plain.history["elbo_train"], rtol=0.03)
    assert np.isfinite(other.get_latent_representation()).all()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"max_epoch": 3}, TypeError, "Did you mean 'max_epochs'"),
        ({"plan_kwargs": {"weight_decy": 0}}, TypeError, "Did you mean 'weight_decay'"),
        ({"train_size": 90}, ValueError, "shares"),
        ({"batch_size": 0}, ValueError, "at least 1"),
        ({"devices": [0, 1], "strategy": "dp"}, ValueError, "strategy='ddp'"),
        ({"devices": 2, "num_nodes": 2}, ValueError, "torchrun or srun"),
    ],
)
def test_bad_options_are_refused(toy, options, error, message):
    with pytest.raises(error, match=message):
        toy.train(toy.model(toy.adata()), **options)


def test_a_resumed_run_equals_an_unbroken_one(toy, tmp_path):
    def die(trainer, module):
        if trainer.current_epoch == 3:
            raise OSError("killed")

    unbroken = toy.train(toy.model(toy.mudata()), 6)
    with pytest.raises(OSError, match="killed"):
        toy.train(toy.model(toy.mudata()), 6, checkpoint_dir=tmp_path, callbacks=[AtEpochEnd(die)])
    for expected in ([3, 4, 5], []):
        epochs = []
        note = AtEpochEnd(lambda trainer, _, epochs=epochs: epochs.append(trainer.current_epoch))
        resumed = toy.train(toy.model(toy.mudata()), 6, checkpoint_dir=tmp_path, callbacks=[note])
        assert epochs == expected and resumed.history["elbo_train"].equals(unbroken.history["elbo_train"])
        assert_array_equal(resumed.get_latent_representation(), unbroken.get_latent_representation())
    with pytest.raises(ValueError, match="differs in its counts"):
        toy.train(toy.model(toy.mudata(seed=1)), 6, checkpoint_dir=tmp_path)


@pytest.mark.parametrize("encoder", ["go", "genes", "dense"])
def test_paired_encoders_start_at_the_same_principal_components(toy, encoder):
    data = toy.mudata(modalities=["rna", "prot"])
    model = toy.model(data, encoder=encoder)
    logs = pd.DataFrame(np.log1p(data["rna"].X.toarray()))
    logs -= logs.groupby(data.obs["batch"].to_numpy()).transform("mean")
    leading = np.linalg.svd(logs, full_matrices=False)[0][:, :2]
    with torch.no_grad():
        means = model.module.inference(model._cells(None).read(np.arange(data.n_obs)))["means"].numpy()
    for mean in means:
        assert subspace_angles(leading, mean[:, :2] - mean[:, :2].mean(0)).max() < np.radians(35)
        assert np.abs(mean[:, :2] - means[0, :, :2]).mean() < 0.6 * np.abs(means[0, :, :2]).mean()
