"""Training and results on GPUs, held to the CPU's. Without a GPU, a stand-in plays one."""

import shutil
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from numpy.testing import assert_allclose, assert_array_equal
from torch.testing import assert_close

from networkvi import NETWORKVI
from networkvi.data import Loader, Tiles
from networkvi.parallel import DataParallelPassthrough, WrappedModel
from networkvi.train import _launch, _replay, needs_fixed_shapes, resolve

CPU = torch.device("cpu")
COVARIATES = {"categorical_covariate_keys": ["donor"], "continuous_covariate_keys": ["age"]}


def mosaic(toy):
    """Each modality is missing in some cells, and one batch has a smaller panel."""
    mdata = toy.mudata()
    protein = mdata["prot"].copy()
    protein.X = protein.X.multiply(~np.outer(protein.obs["batch"] == "b", np.arange(8) < 3)).tocsr()
    mdata.mod["rna"], mdata.mod["atac"] = mdata["rna"][20:].copy(), mdata["atac"][::2].copy()
    mdata.mod["prot"] = protein[:150].copy()
    return mdata


def query_with_fewer_features(toy):
    query = toy.mudata(seed=1, batches=("c",))
    query.mod["rna"], query.mod["atac"] = query["rna"][:, 4:].copy(), query["atac"][:, :50].copy()
    with pytest.warns(UserWarning):
        return NETWORKVI.load_query_data(query, toy.trained(toy.mudata(), max_epochs=1), unfrozen=True)


MODELS = {
    "nb": lambda toy: toy.model(toy.adata()),
    "zinb": lambda toy: toy.model(toy.adata(), gene_likelihood="zinb", encoder="genes"),
    "poisson": lambda toy: toy.model(toy.adata(), gene_likelihood="poisson", gene_units=2, term_units=2),
    "mosaic": lambda toy: toy.model(mosaic(toy), COVARIATES, covariate_attention=True, mixing="gate"),
    "mmd": lambda toy: toy.model(mosaic(toy), alignment="mmd", mixing="product"),
    "query": query_with_fewer_features,
    "many batches": lambda toy: toy.model(toy.adata(n_cells=300, batches=list(map(str, range(300))))),
}


def loader_of(model, batch_size=64, **options):
    return Loader(model._cells(None), np.arange(3, model.adata.n_obs), batch_size, 0, **options)


def step(module, batch, runner=None):
    module.zero_grad()
    is_query = len(module.decoders["rna"].batch_shift.blocks) > 1
    runner = runner or WrappedModel(module)
    loss = runner(batch, kl_weight=0.5, adversary_weight=0 if is_query else 0.7)["loss"]
    (loss := (loss * (batch.weights if batch.is_tile else 1)).sum()).backward()
    return {"loss": loss.detach().cpu()} | {
        name: torch.zeros(value.shape) if value.grad is None else value.grad.to("cpu", copy=True)
        for name, value in module.named_parameters()
    }


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", MODELS)
def test_loss_and_gradients_are_those_of_the_cpu(toy, name, device, monkeypatch):
    model = MODELS[name](toy)
    module, loader = model.module.eval(), loader_of(model)
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    # The two steps draw noise for different numbers of cells.
    monkeypatch.setattr(torch, "randn_like", lambda like: torch.full_like(like, 0.3))
    expected = [step(module, batch) for batch in loader]
    with device("cuda"):
        tiles = list(Tiles(loader, torch.device("cuda"), 1e9))
        assert {tile.n_cells for tile in tiles} == {64} and 0 < tiles[-1].weights.sum() < 64
        found = [step(module.to("cuda"), tile) for tile in tiles]
    assert_close(found, expected, rtol=2e-3, atol=5e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("options", [{}, {"rank": 1, "n_ranks": 2, "epoch": 3}])
def test_blocks_give_the_tiles_that_resident_counts_give(toy, options, monkeypatch):
    monkeypatch.setattr("networkvi.data._loader._READ", 25)
    monkeypatch.setattr("networkvi.data._loader._GATHERED", 4000)
    loader = loader_of(toy.model(mosaic(toy)), 16, **options)
    resident, streamed = (Tiles(loader, CPU, room) for room in (1e9, 15_000))
    assert resident._resident is not None and streamed._resident is None
    for whole, tile, batch in zip(resident, streamed, loader, strict=True):
        for name, part in batch.measured.items():
            assert_close(vars(tile.measured[name]), vars(whole.measured[name]))
            assert_close(tile.measured[name].counts[tile.measured[name].cells], part.counts.to_dense())


def on_each_step():
    """A callback that keeps the step eager."""
    return LambdaCallback(on_train_batch_end=lambda *_: None)


def weights(model):
    return torch.cat([parameter.detach().cpu().flatten() for parameter in model.module.parameters()])


@pytest.fixture
def replays(monkeypatch):
    """Has an entry for each step that is captured or replayed. An epoch takes several runs of steps."""
    calls, call = [], _replay._Graph.__call__
    monkeypatch.setattr(_replay._Graph, "__call__", lambda *given: calls.append(call(*given)))
    monkeypatch.setattr(_replay.ReplayPlan, "run_length", 2)
    return calls


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("name", "precision"), [("mosaic", "32-true"), ("query", "32-true"), ("nb", "bf16-mixed")]
)
def test_the_replayed_step_ends_where_the_eager_one_does(toy, device, replays, name, precision, monkeypatch):
    eager, replayed = MODELS[name](toy), MODELS[name](toy)
    start, options = weights(eager), {"accelerator": "cuda", "batch_size": 64, "precision": precision}
    steps = []
    count = LambdaCallback(on_train_epoch_end=lambda trainer, _: steps.append(trainer.global_step))
    with device("cuda"):
        toy.train(eager, 2, callbacks=on_each_step(), **options)
        assert not replays
        # With no room for all counts, they are sent in blocks.
        monkeypatch.setattr("networkvi.train._plan.room_for_counts", lambda device: 40_000)
        toy.train(replayed, 2, callbacks=count, **options)
        assert steps == [3, 6] and len(replays) == 8 and replayed.device.type == "cuda"
        moved, apart = (weights(eager) - start).norm(), (weights(replayed) - weights(eager)).norm()
    assert apart < (1e-3 if precision == "32-true" else 0.05) * moved
    for metric, values in eager.history.items():
        assert_allclose(replayed.history[metric], values, rtol=1e-3, err_msg=metric)


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_a_gpu_learns_what_the_cpu_does(toy, device, kind):
    options = {"max_epochs": 30 if kind == "cuda" else 6, "batch_size": 81, "lr": 0.02}
    wanted = toy.train(toy.model(toy.adata()), **options).history["elbo_train"].to_numpy()[:, 0]
    with device(kind):
        model = toy.train(toy.model(toy.adata()), accelerator=kind, **options)
        assert model.device.type == ("cuda" if kind == "cuda" else "cpu")
    found = model.history["elbo_train"].to_numpy()[:, 0]
    assert found[-1] == pytest.approx(wanted[-1], rel=0.02) and found[-1] < 0.9 * found[0]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_apples_gpu_trains_every_modality(toy, device):
    model = toy.model(mosaic(toy), COVARIATES)
    start = {name: value.clone() for name, value in model.module.named_parameters() if value.requires_grad}
    with device("mps"):
        toy.train(model, 1, accelerator="mps", batch_size=64)
    assert not [name for name, value in start.items() if model.module.get_parameter(name).equal(value)]


@pytest.mark.parametrize(
    "options",
    [
        {"accumulate_grad_batches": 2},
        {"gradient_clip_val": 1.0},
        {"max_steps": 1},
        {"limit_train_batches": 1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_what_needs_each_step_keeps_it_eager(toy, device, replays, options):
    steps = []
    count = LambdaCallback(on_train_epoch_end=lambda trainer, _: steps.append(trainer.global_step))
    with device("cuda"):
        toy.train(toy.model(toy.adata()), 1, accelerator="cuda", batch_size=81, callbacks=count, **options)
    assert not replays and steps == [2 if "gradient_clip_val" in options else 1]


def test_a_replayed_run_resumes_as_an_unbroken_one_and_on_other_devices(toy, device, replays, tmp_path):
    def train(folder, accelerator="cuda", **options):
        options |= {"accelerator": accelerator, "batch_size": 64, "checkpoint_dir": tmp_path / folder}
        return toy.train(toy.model(toy.adata()), 3, **options)

    stop = LambdaCallback(on_train_epoch_start=lambda trainer, _: 1 / (trainer.current_epoch - 1))
    with device("cuda"):
        unbroken = train("unbroken")
        for folder, accelerator in (("gpu", "cuda"), ("from cpu", "cpu")):
            with pytest.raises(ZeroDivisionError):
                train(folder, accelerator, callbacks=stop)
        shutil.copytree(tmp_path / "gpu", tmp_path / "to cpu")
        resumed, others = train("gpu"), [train("from cpu")]
        assert_close(weights(resumed), weights(unbroken), rtol=0, atol=1e-5)
    for model in (resumed, train("to cpu", "cpu"), *others):
        assert model.history["kl_weight"].equals(unbroken.history["kl_weight"])
        assert_allclose(model.history["elbo_train"], unbroken.history["elbo_train"], rtol=0.02)


def test_a_replayed_run_keeps_its_last_good_weights(toy, device, replays):
    def poison(trainer, plan):
        seen.append(weights(model))
        if trainer.current_epoch == 1:
            # A new tensor, of which the graph knows nothing.
            bias = plan.module.encoders["rna"].head.bias
            bias.data = torch.full_like(bias, np.nan)

    model, seen = toy.model(toy.adata()), []
    with device("cuda"):
        with pytest.raises(FloatingPointError, match="not finite in epoch 2"):
            toy.train(model, 3, accelerator="cuda", callbacks=LambdaCallback(on_train_epoch_start=poison))
        assert replays and weights(model).equal(seen[0])


def test_a_replayed_run_stops_early_at_its_best_weights(toy, device, replays):
    model, seen = toy.model(toy.adata()), []
    options = {"early_stopping_patience": 2, "early_stopping_min_delta": 1e6, "batch_size": 81}
    options["callbacks"] = LambdaCallback(on_train_epoch_end=lambda *_: seen.append(weights(model)))
    with device("cuda"):
        toy.train(model, 9, accelerator="cuda", plan_kwargs={"n_epochs_kl_warmup": 0}, **options)
        assert replays and len(seen) == 3 and weights(model).equal(seen[0]) and not seen[0].equal(seen[2])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="the stand-in does not scale losses")
def test_half_precision_is_replayed_and_learns(toy, rna_model, replays):
    model = toy.train(toy.model(toy.adata()), 30, accelerator="cuda", precision="16-mixed")
    found, wanted = (each.history["elbo_train"].iloc[-1, 0] for each in (model, rna_model))
    assert replays and found == pytest.approx(wanted, rel=0.03)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_unequal_shards_give_the_loss_and_gradients_of_one_device(toy, device, monkeypatch):
    monkeypatch.setattr(torch, "randn_like", lambda like: torch.full_like(like, 0.3))
    model = toy.model(mosaic(toy))
    module, batch = model.module.eval(), model._cells(None).read(np.arange(100))
    expected = step(module, batch)
    with device("cuda"):
        split = DataParallelPassthrough(WrappedModel(module.to("cuda")), [0, 0, 0])
        assert_close(step(module, batch, split), expected, rtol=2e-3, atol=5e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("precision", "dtype"), [("32-true", torch.float32), ("bf16-mixed", torch.bfloat16)])
def test_dp_splits_each_minibatch_and_keeps_the_precision(toy, stand_in, precision, dtype):
    model, seen = toy.model(mosaic(toy)), []
    hook = model.module.decoders["rna"].first.register_forward_hook(
        lambda layer, inputs, output: seen.append((output.device.index, output.dtype))
    )
    is_real = torch.cuda.is_available()
    devices = [0, torch.cuda.device_count() - 1] if is_real else [0, 1]
    options = {"accelerator": "cuda", "devices": devices, "strategy": "dp", "precision": precision}
    options["callbacks"] = LambdaCallback(on_train_end=lambda *_: hook.remove())
    with nullcontext() if is_real else stand_in("cuda", 2):
        toy.train(model, 2, batch_size=81, **options)
    assert sorted(seen, key=lambda each: each[0]) == [(index, dtype) for index in devices for _ in range(6)]
    wanted = toy.train(toy.model(mosaic(toy)), 2, batch_size=81).history["elbo_train"]
    assert_allclose(model.history["elbo_train"], wanted, rtol=0.02)


def test_results_on_a_gpu_are_the_cpus(toy, trimodal_model, device, tmp_path):
    def results(model):
        found = {name: model.get_term_activity(modality=name).X for name in model.prior}
        found["embedding"] = model.get_latent_representation()
        found["expression"] = model.get_normalized_expression()
        found["protein"] = model.get_denoised_protein()
        found["peaks"] = model.get_accessibility_estimates()
        query = NETWORKVI.load_query_data(
            toy.mudata(n_cells=60, seed=1), model, accelerator=model.device.type
        )
        return found | {"query": query.get_latent_representation()}

    trimodal_model.save(tmp_path / "first")
    wanted = results(NETWORKVI.load(tmp_path / "first", trimodal_model.adata, accelerator="cpu"))
    with device("cuda"):
        model = NETWORKVI.load(tmp_path / "first", trimodal_model.adata)
        assert model.device.type == "cuda"
        found = results(model)
        model.save(tmp_path / "again")
    again = NETWORKVI.load(tmp_path / "again", trimodal_model.adata, accelerator="cpu")
    assert_array_equal(again.get_latent_representation(), wanted["embedding"])
    for name, values in wanted.items():
        assert_allclose(found[name], values, rtol=1e-3, atol=1e-3, err_msg=name)


def test_new_ranks_get_weights_that_are_on_no_gpu(toy, stand_in, monkeypatch):
    model, found = toy.model(toy.adata()), []
    monkeypatch.setattr(_launch._JobPickler, "dump", lambda _, job: found.append(job.module.device))
    monkeypatch.setattr(_launch, "_run_ranks", lambda folder, n_ranks: True)
    with stand_in("cuda", 2), pytest.raises(RuntimeError, match="process died"):
        model.to_device("cuda")
        toy.train(model, accelerator="cuda", devices=2)
    assert found == [CPU]


def test_fixed_shapes_are_the_default_on_gpus_but_for_dp():
    cases = [
        ("cuda", 1, "auto"),
        ("gpu", 2, "ddp"),
        ("mps", 1, "auto"),
        ("cuda", 2, "dp"),
        ("cpu", 1, "auto"),
    ]
    assert [needs_fixed_shapes(None, resolve(*case)) for case in cases] == [True, True, True, False, False]
    with pytest.raises(ValueError, match="leave out fixed_shapes=False"):
        needs_fixed_shapes(False, resolve("mps", 1, "auto"))
    with pytest.raises(ValueError, match="strategy='ddp'"):
        needs_fixed_shapes(True, resolve("cuda", 2, "dp"))
