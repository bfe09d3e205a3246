"""What the encoders give: the latent space and term activities."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from torch import Tensor

from networkvi.data._cells import Cells
from networkvi.data._tables import Data
from networkvi.model._decoding import Batches, DecodingMixin
from networkvi.model._results import Names, Out, choose, collect
from networkvi.module._minibatch import Minibatch


class EncodingMixin(DecodingMixin):
    """`get_latent_representation` and `get_term_activity`."""

    @torch.inference_mode()
    def get_latent_representation(
        self,
        adata: Data | None = None,
        *,
        modality: str = "joint",
        indices: Any = None,
        give_mean: bool = True,
        return_dist: bool = False,
        batch_size: int | None = None,
        dataloader: Iterable[Minibatch] | None = None,
    ) -> Any:
        """Each cell's place in the latent space, `(n_cells, n_latent)`, for `adata.obsm`.

        Parameters
        ----------
        adata
            Other data, which are aligned to the model by name. By default, the model's own.
        modality
            `"joint"`, or the one modality to encode from. A cell that lacks it gets its joint place.
        indices
            Cells by position, name or boolean mask.
        give_mean
            Give the posterior's mean, not a draw from it.
        return_dist
            As in scvi-tools, give a pair: the posterior's means and variances.
        batch_size
            Cells in a chunk.
        dataloader
            Minibatches to use in place of `adata`, as scvi-tools' own methods pass them.
        """
        only = None if modality == "joint" else list(self._prior).index(self._modality(modality))
        if dataloader is None:
            cells = self._encodable(adata)
            dataloader = self._minibatches(cells, cells.positions(indices), batch_size)
        chunks = []
        for batch in dataloader:
            posterior = self.module.inference(batch.to(self.module.device))
            both = torch.stack([posterior["qzm"], posterior["qzv"]])
            if only is not None:
                own = torch.stack([posterior["means"][only], posterior["log_vars"][only].exp()])
                both = torch.where(posterior["has"][only], own, both)
            chunks.append(both.cpu())
        mean, variance = torch.cat(chunks, dim=1)
        if return_dist:
            return mean.numpy(), variance.numpy()
        return (mean.clone() if give_mean else mean + variance.sqrt() * torch.randn_like(mean)).numpy()

    def get_term_activity(
        self,
        adata: Data | None = None,
        *,
        modality: str | None = None,
        indices: Any = None,
        terms: Names = None,
        denoised: bool = False,
        transform_batch: Batches = None,
        batch_size: int | None = None,
        out: Out = None,
    ) -> AnnData:
        """Each term's activity in each cell, in standard deviations of the reference cells.

        An activity rises with the features of the term's genes and depends on no others, apart from the
        cell's depth and any gene-gene edges. It is NaN where the cell lacks the modality.

        Parameters
        ----------
        adata
            Other data, which are aligned to the model by name. By default, the model's own.
        modality
            `"rna"`, `"protein"` or `"atac"`. By default, the first of these that the model has.
        indices
            Cells by position, name or boolean mask.
        terms
            The IDs of the terms to give.
        denoised
            Read the decoded values instead of the counts, so that a cell without the modality has terms too.
        transform_batch
            With `denoised`, decode every cell as if it came from this batch, or average over several.
        batch_size
            Cells in a chunk.
        out
            A .npy file to write the values to; the result then reads them from disk.

        Returns
        -------
        Cells × terms, with a copy of `obs`. `var_names` are IDs; `var` has `name`, `n_genes`, and `folded`,
        the ancestors with the same genes that a term stands for.
        """
        modality = self._modality(modality)
        wiring, _ = self._prior[modality], self._term_encoder(modality)
        cells = self._encodable(adata) if denoised else self._cells(adata)
        positions, columns = cells.positions(indices), choose(terms, wiring.term_ids, "term")
        chunks = self._activities(cells, positions, modality, denoised, transform_batch, batch_size)
        values = collect((chunk[:, columns] for _, chunk in chunks), (len(positions), len(columns)), out)
        about = {"name": wiring.term_names, "n_genes": wiring.term_n_genes, "folded": wiring.term_folded}
        var = pd.DataFrame(about, index=pd.Index(wiring.term_ids, name="term")).iloc[columns].copy()
        uns = {"modality": modality, "prior": wiring.source, "release": wiring.release}
        return AnnData(values, cells.obs.iloc[positions].copy(), var, uns={"networkvi": uns})

    def _activities(
        self,
        cells: Cells,
        positions: np.ndarray,
        modality: str,
        denoised: bool = False,
        transform_batch: Batches = None,
        batch_size: int | None = None,
    ) -> Iterator[tuple[Minibatch, Tensor]]:
        """Each minibatch with its activities, `(n_cells, n_terms)`."""
        encoder, decoder = self._term_encoder(modality), self.module.decoders[modality]
        if denoised:
            for batch, values in self._decoded(
                cells, positions, decoder.expected, transform_batch, None, batch_size
            ):
                yield batch, encoder.activity(decoder.as_input(values, encoder.scaler).T)
            return
        if transform_batch is not None:
            raise ValueError("Observed counts cannot be moved to another batch: pass denoised=True too.")
        for batch in self._minibatches(cells, positions, batch_size):
            if (part := batch.measured.get(modality)) is None:
                yield (
                    batch,
                    encoder.activity_mean.new_full((batch.n_cells, len(encoder.activity_mean)), torch.nan),
                )
            else:
                yield batch, part.spread(encoder.activity(encoder.scaler(part)), batch.n_cells, torch.nan)
