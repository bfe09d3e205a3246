"""What the decoders give: denoised, batch-corrected and imputed values."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from networkvi.data._cells import Cells
from networkvi.data._obs import label
from networkvi.data._tables import Data
from networkvi.model._core import Core
from networkvi.model._results import Names, Out, choose, collect
from networkvi.module._minibatch import Minibatch

Batches = str | int | Sequence[str | int] | None
Read = Callable[[Tensor, Tensor, Tensor], Tensor]


class DecodingMixin(Core):
    """Decoded values. Each is given for every cell, also for one that lacks the modality."""

    def get_normalized_expression(
        self,
        adata: Data | None = None,
        *,
        indices: Any = None,
        gene_list: Names = None,
        transform_batch: Batches = None,
        library_size: float | Literal["latent"] = 1.0,
        n_samples: int | None = None,
        batch_size: int | None = None,
        out: Out = None,
    ) -> pd.DataFrame:
        """Denoised expression, cells × genes; imputed for cells that lack RNA.

        Parameters
        ----------
        adata
            Other data, which are aligned to the model by name. By default, the model's own.
        indices
            Cells by position, name or boolean mask.
        gene_list
            The genes to give.
        transform_batch
            Decode every cell as if it came from this batch; with several, average over them.
        library_size
            The sum over all genes, or `"latent"` for each cell's own counts.
        n_samples
            Average over this many draws of the latent variable. By default its mean is decoded.
        batch_size
            Cells in a chunk.
        out
            A .npy file to write the values to; the result then reads them from disk.
        """
        if library_size != "latent" and (isinstance(library_size, str) or not library_size > 0):
            raise ValueError(f"library_size is {library_size!r}: pass a positive number or 'latent'.")
        scale = partial(self._library, "rna") if library_size == "latent" else lambda batch: library_size
        read = self.module.decoders[self._modality("rna")].expected
        return self._table(
            "rna", read, adata, indices, gene_list, transform_batch, n_samples, batch_size, out, scale
        )

    def get_denoised_protein(
        self,
        adata: Data | None = None,
        *,
        indices: Any = None,
        protein_list: Names = None,
        transform_batch: Batches = None,
        include_background: bool = False,
        n_samples: int | None = None,
        batch_size: int | None = None,
        out: Out = None,
    ) -> pd.DataFrame:
        """Expected foreground counts, cells × proteins; imputed where a protein was not measured.

        With `include_background`, the expected counts in all. To impute for a batch without proteins, pass
        the batches that have them as `transform_batch`. Other parameters are as in
        :meth:`get_normalized_expression`.
        """
        read = partial(
            self.module.decoders[self._modality("protein")].expected, background=include_background
        )  # type: ignore[call-arg]
        return self._table(
            "protein", read, adata, indices, protein_list, transform_batch, n_samples, batch_size, out
        )

    def get_protein_foreground_probability(
        self,
        adata: Data | None = None,
        *,
        indices: Any = None,
        protein_list: Names = None,
        transform_batch: Batches = None,
        n_samples: int | None = None,
        batch_size: int | None = None,
        out: Out = None,
    ) -> pd.DataFrame:
        """The probability that a protein's counts are signal, not background, cells × proteins.

        Parameters are as in :meth:`get_normalized_expression`.
        """
        decoder: Any = self.module.decoders[self._modality("protein")]

        def read(z: Tensor, codes: Tensor, values: Tensor) -> Tensor:
            return decoder.rates(z, codes, values).foreground_logits.sigmoid()

        return self._table(
            "protein", read, adata, indices, protein_list, transform_batch, n_samples, batch_size, out
        )

    def get_accessibility_estimates(
        self,
        adata: Data | None = None,
        *,
        indices: Any = None,
        region_list: Names = None,
        transform_batch: Batches = None,
        normalize_cells: bool = False,
        normalize_regions: bool = False,
        n_samples: int | None = None,
        batch_size: int | None = None,
        out: Out = None,
    ) -> pd.DataFrame:
        """The probability that a region is open, cells × peaks; imputed for cells that lack ATAC.

        As in scvi-tools, `normalize_cells` and `normalize_regions` multiply it by the cell's and the region's
        factor; with both, it is the chance to see the peak. Other parameters are as in
        :meth:`get_normalized_expression`.
        """
        decoder: Any = self.module.decoders[self._modality("atac")]

        def scale(batch: Minibatch) -> Any:
            cell = self._library("atac", batch) if normalize_cells else 1.0
            return cell * decoder.region.sigmoid() if normalize_regions else cell

        chosen = (indices, region_list, transform_batch, n_samples, batch_size, out)
        return self._table("atac", decoder.expected, adata, *chosen, scale)

    def get_library_size_factors(
        self, adata: Data | None = None, *, indices: Any = None, batch_size: int | None = None
    ) -> pd.DataFrame:
        """Each cell's RNA counts (`expression`) and its ATAC factor from 0 to 1 (`accessibility`).

        A cell that lacks a modality gets the value of a typical reference cell.
        """
        columns = {
            name: column
            for name, column in (("rna", "expression"), ("atac", "accessibility"))
            if name in self._prior
        }
        if not columns:
            raise ValueError("Only RNA and ATAC have library size factors, and the model has neither.")
        cells = self._cells(adata)
        positions = cells.positions(indices)
        batches = self._minibatches(cells, positions, batch_size)
        chunks = (torch.cat([self._library(name, batch) for name in columns], dim=1) for batch in batches)
        values = collect(chunks, (len(positions), len(columns)))
        return pd.DataFrame(values, cells.data.obs_names[positions], list(columns.values()))

    def get_region_factors(self) -> pd.Series:
        """Each peak's factor from 0 to 1: how readily it is seen where it is open."""
        decoder: Any = self.module.decoders[self._modality("atac")]
        return pd.Series(decoder.region.detach().sigmoid().cpu().numpy(), self._layout.features["atac"])

    def _library(self, modality: str, batch: Minibatch) -> Tensor:
        """The RNA depth or ATAC factor of each cell, `(n_cells, 1)`."""
        scaler = self.module.encoders[modality].scaler
        totals = scaler.depth.expand(batch.n_cells)
        if (part := batch.measured.get(modality)) is not None:
            known = part.spread(scaler.totals(part), batch.n_cells, torch.nan)
            totals = torch.where(known.isnan(), totals, known)
        decoder: Any = self.module.decoders[modality]
        return (totals if modality == "rna" else decoder.log_cell_factor(totals / scaler.depth).exp())[
            :, None
        ]

    def _table(
        self,
        modality: str,
        read: Read,
        adata: Data | None,
        indices: Any,
        features: Names,
        transform_batch: Batches,
        n_samples: int | None,
        batch_size: int | None,
        out: Out,
        scale: Callable[[Minibatch], Any] = lambda batch: 1.0,
    ) -> pd.DataFrame:
        cells, names = self._encodable(adata), self._layout.features[modality]
        positions, columns = cells.positions(indices), choose(features, names, f"{modality} feature")
        decoded = self._decoded(cells, positions, read, transform_batch, n_samples, batch_size)
        chunks = ((values * scale(batch))[:, columns] for batch, values in decoded)
        values = collect(chunks, (len(positions), len(columns)), out)
        return pd.DataFrame(values, cells.data.obs_names[positions], pd.Index(names)[columns], copy=False)

    def _decoded(
        self,
        cells: Cells,
        positions: np.ndarray,
        read: Read,
        transform_batch: Batches = None,
        n_samples: int | None = None,
        batch_size: int | None = None,
    ) -> Iterator[tuple[Minibatch, Tensor]]:
        """Each minibatch, and what `read` gives for it, averaged over draws and batches."""
        if n_samples is not None and n_samples < 1:
            raise ValueError(f"n_samples is {n_samples}: pass at least 1, or None for the posterior mean.")
        targets: list[int | None] = [None]
        if transform_batch is not None:
            names = [label(name) for name in np.atleast_1d(np.array(transform_batch, dtype=object))]
            targets = choose(names, self._layout.categories[0], "batch").tolist() or [None]
        for batch in self._minibatches(cells, positions, batch_size):
            posterior, total = self.module.inference(batch), torch.zeros(())
            for _ in range(n_samples or 1):
                z = posterior["qzm"]
                if n_samples:
                    z = z + posterior["qzv"].sqrt() * torch.randn_like(z)
                for target in targets:
                    codes = batch.codes.clone()
                    if target is not None:
                        codes[:, 0] = target
                    total = total + read(z, codes, batch.values)
            yield batch, total / (len(targets) * (n_samples or 1))
