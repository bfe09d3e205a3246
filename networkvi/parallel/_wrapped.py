"""Model and loss as one module."""

from typing import Any

from torch import Tensor, nn


class WrappedModel(nn.Module):
    """Runs a scvi-tools module and its loss, and returns one value per cell.

    Inside :class:`DataParallelPassthrough`, no reconstruction then leaves its device, and the mean of the
    gathered values is exact however unequal the shards are.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, tensors: Any, **loss_kwargs: Any) -> dict[str, Tensor]:
        """`loss`, `reconstruction_loss` and `kl_local`, each `(n_cells,)`."""
        output = self.module(tensors, loss_kwargs=loss_kwargs)[-1]
        error, kl = sum(output.reconstruction_loss.values()), sum(output.kl_local.values())
        if (loss := output.extra_metrics.get("cell_loss")) is None:
            # Whatever else the module adds to its loss is shared equally by the shard's cells.
            loss = error + loss_kwargs.get("kl_weight", 1.0) * kl
            loss = loss + (output.loss - loss.mean())
        return {"loss": loss, "reconstruction_loss": error, "kl_local": kl + 0 * error}
