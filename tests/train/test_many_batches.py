import numpy as np
import torch
from lightning.pytorch.callbacks import LambdaCallback
from numpy.testing import assert_allclose, assert_array_equal
from torch.testing import assert_close

from networkvi.nn import CategoryTable
from networkvi.train._optimiser import Adam


def test_a_large_table_gives_the_rows_and_gradients_of_a_small_one():
    table, codes = CategoryTable([300, 5], 4, std=1.0).eval(), torch.tensor([7, 302, 7, 305, 299, 300])
    levels, rows = table.shifted(torch.ones(4), 3.0, codes)
    assert_close(levels[rows], 1 + 3 * table.rows()[codes])
    expected = torch.autograd.grad(table.rows()[codes[:3]].square().sum(), list(table.blocks))
    table.sparse = True
    found = torch.autograd.grad(table(codes[:3]).square().sum(), list(table.blocks))
    assert all(grad.is_sparse for grad in found)
    assert_close([grad.to_dense() for grad in found], list(expected))


def test_rows_end_where_dense_adam_puts_them():
    targets, ends = torch.randn(400, 3), []
    draws = torch.randint(400, (400, 32))
    for optimiser, sparse in ((torch.optim.Adam, False), (Adam, True)):
        table = CategoryTable([400], 3)
        table.sparse, steps = sparse, optimiser(table.parameters(), 3e-3, eps=0.01)
        for codes in draws:
            steps.zero_grad()
            (table(codes) - targets[codes]).square().sum(1).mean().backward()
            steps.step()
        ends.append(table.blocks[0].detach())
    assert (ends[1] - ends[0]).abs().mean() < 0.05 * ends[0].abs().mean()


def test_a_step_moves_only_its_own_batches_and_a_run_resumes(toy, tmp_path):
    def model():
        return toy.model(toy.adata(n_cells=300, batches=[f"b{i:03}" for i in range(300)]))

    def check(trainer, plan, _, batch, index):
        rows.append(plan.module.decoders["rna"].batch_shift.blocks[0].detach().clone())
        moved = (rows[-1] != rows[-2]).any(1)
        assert_array_equal(np.flatnonzero(moved), batch.codes[:, 0].unique())

    rows = [torch.zeros(300, 40)]
    unbroken = toy.train(model(), 2, callbacks=LambdaCallback(on_train_batch_end=check))
    stop = LambdaCallback(on_train_epoch_start=lambda trainer, _: 1 / (trainer.current_epoch - 1))
    for folder, options in (("same", {}), ("dense", {"gradient_clip_val": 1e9})):
        try:
            toy.train(model(), 2, checkpoint_dir=tmp_path / folder, callbacks=stop)
        except ZeroDivisionError:
            resumed = toy.train(model(), 2, checkpoint_dir=tmp_path / folder, **options)
        tolerance = 0.01 if options else 0
        assert_allclose(resumed.history["elbo_train"], unbroken.history["elbo_train"], rtol=tolerance)
