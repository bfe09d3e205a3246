"""A checkpoint gives the unbroken run or a clear error, and never another result."""

import shutil
import signal

import numpy as np
import pandas as pd
import pytest
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins import Precision
from numpy.testing import assert_array_equal

import networkvi as nvi


@pytest.fixture(scope="module")
def unbroken(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    return toy.train(toy.model(toy.adata()), 2, checkpoint_dir=folder), folder


def assert_same(model, other):
    assert model.history["elbo_train"].equals(other.history["elbo_train"])
    assert_array_equal(model.get_latent_representation(), other.get_latent_representation())


def test_a_checkpoint_of_another_problem_is_refused(toy, unbroken):
    def refused(adata, why, options=None, **train):
        with pytest.raises(ValueError, match=f"differs in its {why}"):
            toy.train(toy.model(adata, **options or {}), 2, checkpoint_dir=unbroken[1], **train)

    refused(toy.adata(), "dropout_rate", {"dropout_rate": 0.5})
    refused(toy.adata(), "alignment", {"alignment": "mmd"})
    refused(toy.adata(), "lr, and no epoch is left", lr=0.1)
    relabelled, recounted = toy.adata(), toy.adata()
    relabelled.obs["batch"] = relabelled.obs["batch"].array[::-1]
    refused(relabelled, "batch or covariate values")
    recounted.X.data[-1] += 1
    refused(recounted, "counts")
    swapped = {"rna": {"GENE0": "GENE10", "GENE10": "GENE0"}}
    refused(toy.adata(), "prior", {"feature_genes": swapped})


def test_a_checkpoint_of_a_query_on_another_reference_is_refused(toy, unbroken, rna_model, tmp_path):
    def mapped(reference):
        query = nvi.NETWORKVI.load_query_data(toy.adata(batches=["c"]), reference)
        return toy.train(query, 1, checkpoint_dir=tmp_path)

    first = mapped(rna_model)
    assert_same(toy.train(first, 1, checkpoint_dir=tmp_path), mapped(rna_model))
    with pytest.raises(ValueError, match="differs in its reference"):
        mapped(unbroken[0])


def test_sigterm_exits_with_143_and_the_same_object_goes_on(toy, unbroken, tmp_path):
    def terminate(trainer, *_):
        if trainer.global_step == 8:
            signal.raise_signal(signal.SIGTERM)

    model = toy.model(toy.adata())
    with pytest.raises(SystemExit, match="143"):
        toy.train(model, 2, checkpoint_dir=tmp_path, callbacks=LambdaCallback(on_train_batch_end=terminate))
    for _ in range(2):
        assert_same(toy.train(model, 2, checkpoint_dir=tmp_path), unbroken[0])

    # A further stage has a checkpoint of its own, and the first one must not undo it.
    for _ in range(2):
        assert len(toy.train(model, 2, checkpoint_dir=tmp_path / "more").history["elbo_train"]) == 4
    with pytest.raises(ValueError, match="epochs 1 to 2 of a run that this model's 4 epochs"):
        toy.train(model, 2, checkpoint_dir=tmp_path)


def test_other_options_for_the_epochs_that_are_left_give_a_warning(toy, unbroken, tmp_path):
    shutil.copy(unbroken[1] / "last.ckpt", tmp_path)
    with pytest.warns(UserWarning, match="differs in its lr"):
        toy.train(toy.model(toy.adata()), 3, checkpoint_dir=tmp_path, lr=1e-4)


def test_plugins_leave_checkpoints_atomic(toy, tmp_path, monkeypatch):
    monkeypatch.setattr("networkvi.train._checkpoints.write_stored", lambda _, path: written.append(path))
    written = []
    toy.train(toy.model(toy.adata()), 1, checkpoint_dir=tmp_path, plugins=Precision())
    assert written == [tmp_path / "last.ckpt"]


def damaged(content, rng):
    """A flipped bit, a zeroed block or a cut. Half fall in the archive's directory, which has no checksum."""
    content, kind = bytearray(content), rng.integers(4)
    at = rng.integers(rng.choice([0, content.index(b"PK\x01\x02")]), len(content))
    if kind == 0:
        return content[:at]
    if kind == 1:
        content[at : at + 4096] = bytes(len(content[at : at + 4096]))
    else:
        content[at] ^= 1 << rng.integers(8)
    return content


@pytest.mark.parametrize("name", ["model.pt", "last.ckpt"])
def test_damage_at_a_random_offset_is_harmless_or_named(toy, unbroken, tmp_path, name):
    (model, folder), rng, outcomes = unbroken, np.random.default_rng(0), []
    model.save(folder, overwrite=True)
    whole, fresh = (folder / name).read_bytes(), toy.model(toy.adata())
    marked = bytearray(whole)
    marked[whole.rindex(b"PK\x01\x02", 0, whole.rindex(b"/data/")) + 38] |= 0x10  # A tensor, as a folder.
    for content in (marked, *(damaged(whole, rng) for _ in range(60))):
        (tmp_path / name).write_bytes(content)
        try:
            if name == "model.pt":
                found = nvi.NETWORKVI.load(tmp_path, model.adata)
            else:
                found = toy.train(fresh, 2, checkpoint_dir=tmp_path)
        except ValueError as error:
            assert "is damaged" in str(error)
            outcomes.append("named")
        else:
            assert_same(found, model)
            outcomes.append("harmless")
    assert outcomes[0] == "named" and pd.Series(outcomes).value_counts()["named"] > 30


def test_fixed_shapes_resume_as_an_unbroken_run(toy, tmp_path):
    def stop(trainer, *_):
        if trainer.global_step == 8:
            raise RuntimeError("stopped")

    options = {"fixed_shapes": True, "checkpoint_dir": tmp_path}
    with pytest.raises(RuntimeError, match="stopped"):
        toy.train(toy.model(toy.adata()), 3, callbacks=LambdaCallback(on_train_batch_end=stop), **options)
    unbroken = toy.train(toy.model(toy.adata()), 3, fixed_shapes=True)
    assert_same(toy.train(toy.model(toy.adata()), 3, **options), unbroken)
