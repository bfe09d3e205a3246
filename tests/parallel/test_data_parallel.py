import copy
import pickle

import numpy as np
import pytest
import scvi
import torch
from torch import nn
from torch.testing import assert_close

from networkvi.parallel import DataParallelPassthrough, WrappedModel

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.submodule, self.module, self.note = nn.Linear(2, 2), nn.Linear(2, 1), "kept"


def test_attributes_pass_through_and_survive_copy_and_pickle():
    wrapper = DataParallelPassthrough(Nested())
    for other in (wrapper, copy.copy(wrapper), copy.deepcopy(wrapper), pickle.loads(pickle.dumps(wrapper))):
        assert isinstance(other, DataParallelPassthrough) and other.note == "kept"
        assert_close(other.submodule.weight, wrapper.module.submodule.weight)
    with pytest.raises(AttributeError, match="nothing"):
        _ = wrapper.nothing


def test_the_bare_module_loads_the_unwrapped_state():
    wrapper, bare = DataParallelPassthrough(Nested()), Nested()
    bare.load_state_dict(wrapper.unwrapped_state_dict())
    assert_close(bare.state_dict(), wrapper.module.state_dict(), check_device=False)
    assert "submodule.weight" in wrapper.unwrapped_state_dict()


@pytest.mark.parametrize("layout", [torch.strided, torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize("dim", [0, -1])
def test_sparse_and_cells_last_tensors_are_scattered_by_cell(layout, dim):
    wrapper, dense = DataParallelPassthrough(nn.Identity(), dim=dim), torch.rand(7, 7).round()
    tensor = dense if layout == torch.strided else dense.to_sparse(layout=layout)
    args, kwargs = wrapper.scatter(({"x": tensor},), {"weight": 0.5}, ["cpu"] * 3)
    assert [shard[0]["x"].shape[dim] for shard in args] == [3, 3, 1] and kwargs == ({"weight": 0.5},) * 3
    assert_close(torch.cat([shard[0]["x"].to_dense() for shard in args], dim), dense)


@pytest.fixture
def on_cpus(monkeypatch):
    """Run DataParallel's own forward, replicate and parallel_apply on three CPU "devices"."""
    from importlib import import_module

    replicating = import_module("torch.nn.parallel.replicate")
    monkeypatch.setattr(replicating, "_get_device_index", lambda device, optional: 0)
    monkeypatch.setattr(
        replicating,
        "_broadcast_coalesced_reshape",
        lambda tensors, devices, detach=False: [
            [t.detach() if detach else t.clone() for t in tensors] for _ in devices
        ],
    )
    original = DataParallelPassthrough.__init__

    def start(self, module, *args, **kwargs):
        original(self, module)
        self.device_ids, self.src_device_obj, self.output_device = ["cpu"] * 3, torch.device("cpu"), "cpu"

    def apply(self, replicas, inputs, kwargs):
        on_cpus.shards.append([shard[0].n_cells for shard in inputs])
        return [replica(*a, **k) for replica, a, k in zip(replicas, inputs, kwargs, strict=True)]

    def gather(self, outputs, device):
        return {name: torch.cat([output[name] for output in outputs]) for name in outputs[0]}

    on_cpus = type("Record", (), {"shards": []})
    for name, method in {"__init__": start, "parallel_apply": apply, "gather": gather}.items():
        monkeypatch.setattr(DataParallelPassthrough, name, method)
    return on_cpus


def mosaic(toy):
    mdata = toy.mudata(n_cells=100)
    mdata.mod["prot"], mdata.mod["atac"] = mdata["prot"][:20].copy(), mdata["atac"][::3].copy()
    return mdata


def mean_gradients(runner, module, batch):
    module.zero_grad()
    per_cell = runner(batch, kl_weight=0.5, adversary_weight=1.0)
    per_cell["loss"].mean().backward()
    return per_cell, {name: p.grad.clone() for name, p in module.named_parameters() if p.grad is not None}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_unequal_shards_give_the_loss_and_gradients_of_one_device(toy, device, request, monkeypatch):
    monkeypatch.setattr(torch, "randn_like", torch.ones_like)
    model = toy.model(mosaic(toy))
    batch, wrapped = model._cells(None).read(np.arange(100)), WrappedModel(model.module.to(device))
    expected = mean_gradients(wrapped, model.module, batch)
    if device == "cpu":
        request.getfixturevalue("on_cpus")
    assert_close(
        mean_gradients(DataParallelPassthrough(wrapped, [0, 0, 0]), model.module, batch),
        expected,
        rtol=1e-3,
        atol=1e-4,
    )
    assert {name: value.shape for name, value in expected[0].items()} == dict.fromkeys(
        ["loss", "reconstruction_loss", "kl_local"], (100,)
    )


def test_train_with_dp_shards_training_and_validation(toy, on_cpus):
    model = toy.train(toy.model(mosaic(toy)), 1, strategy="dp", batch_size=89)
    assert on_cpus.shards == [[30, 30, 29], [1], [4, 4, 2]] and np.isfinite(
        model.history["elbo_validation"].iloc[0, 0]
    )


@needs_gpu
def test_one_gpu_trains_in_mixed_precision(toy):
    model = toy.train(toy.model(mosaic(toy)), 5, accelerator="cuda", precision="16-mixed")
    assert model.device.type == "cuda" and np.isfinite(model.get_elbo().item())


def test_a_stock_scvi_module_can_be_wrapped(toy):
    adata = toy.adata()
    scvi.model.SCVI.setup_anndata(adata)
    model = scvi.model.SCVI(adata)
    tensors = next(iter(model._make_data_loader(adata)))
    torch.manual_seed(0)
    expected = model.module(tensors, loss_kwargs={"kl_weight": 0.3})[2].loss
    torch.manual_seed(0)
    assert_close(WrappedModel(model.module)(tensors, kl_weight=0.3)["loss"].mean(), expected)
