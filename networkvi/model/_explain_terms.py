"""Which terms differ between groups, and through which genes."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from networkvi.data._cells import Cells
from networkvi.data._tables import Data
from networkvi.interpret._design import Design, Strata
from networkvi.interpret._network import Network
from networkvi.interpret._tally import Tally
from networkvi.interpret._terms import Comparison
from networkvi.interpret._weights import by_cell
from networkvi.model._decoding import Batches
from networkvi.model._explain_core import ExplainingCore
from networkvi.model._results import Names, choose
from networkvi.module._encoder import Inputs

_PILOT = 256


class TermsMixin(ExplainingCore):
    """`differential_terms` and `get_term_genes`."""

    def differential_terms(
        self,
        groupby: str,
        group1: Any = None,
        group2: Any = None,
        *,
        adata: Data | None = None,
        sample_key: str | None = None,
        modality: str | None = None,
        within: str | None = None,
        denoised: bool = False,
        transform_batch: Batches = None,
    ) -> pd.DataFrame:
        """The terms that differ between groups of cells.

        A hit passes two tests: the groups differ in the term's activity, and its genes, without the
        strongest, change more than gene sets matched for size and expression. Cells are streamed, so data may
        be on disk.

        Parameters
        ----------
        groupby
            The `obs` column with the groups.
        group1
            The group or groups to test. By default, each.
        group2
            The group to test against. By default, all other cells.
        adata
            Other data, which are aligned to the model by name. By default, the model's own.
        sample_key
            The `obs` column with the replicates, such as donors. A sample found on both sides is paired.
            Without it cells are the replicates, and a p-value says nothing about other samples.
        modality
            `"rna"`, `"protein"` or `"atac"`. By default, the first of these that the model has.
        within
            An `obs` column, such as the cell type, in each of whose values to compare the groups.
        denoised, transform_batch
            As in :meth:`get_term_activity`.

        Returns
        -------
        Every term for each group (and `within`), from the strongest rise to the strongest fall: rising hits
        (`padj` < 0.05) by `effect` times `enrichment`, other terms by their evidence, then falling hits.

        `group`, `term`, `name`, `n_genes`
            The group tested, and the term's ID, name and size.
        `effect`
            The difference in mean activity, in standard deviations of the reference cells.
        `auroc`
            The chance that a cell of the group has a higher activity than one that it is compared with.
        `pval`, `padj`
            The larger of `pval_difference` and `pval_enrichment`; then adjusted over the group's terms.
        `top_genes`
            The genes that carry most of the effect.
        `representative`
            The term that stands for this one and its near-identical terms.
        `enrichment`
            The second test's signed normal score.
        `gain`
            How much further from 0.5 the AUROC is than that of the term's best child.
        """
        modality = self._modality(modality)
        network = Network(self._term_encoder(modality), self._prior[modality])
        cells = self._encodable(adata) if denoised else self._cells(adata)
        design = self._design(cells, groupby, group1, group2, sample_key, within)
        tables = []
        strict = group1 is not None and within is None
        for keys, comparison in self._compare(cells, design, network, denoised, transform_batch, strict):
            table = comparison.terms()
            tables.append(table.assign(**keys)[[*keys, *table.columns]])
        return pd.concat(tables, ignore_index=True)

    def get_term_genes(
        self,
        term: Names,
        groupby: str,
        group1: Any,
        group2: Any = None,
        *,
        adata: Data | None = None,
        sample_key: str | None = None,
        modality: str | None = None,
        denoised: bool = False,
        transform_batch: Batches = None,
    ) -> pd.DataFrame:
        """The genes of a term, by their share in its effect.

        `term` is an ID, several, or `None` for all, which takes no longer than one. `group1` is one group.
        Other parameters are as in :meth:`differential_terms`.

        Returns
        -------
        `term`; `gene`; `effect`, the difference in the gene's mean input (for RNA, log-normalised counts);
        and `share`, which sums to 1 in each term and is negative for a gene that moves against it.
        """
        modality = self._modality(modality)
        network = Network(self._term_encoder(modality), self._prior[modality])
        terms = choose(term, network.wiring.term_ids, "term")
        cells = self._encodable(adata) if denoised else self._cells(adata)
        design = self._one_comparison(cells, groupby, group1, group2, sample_key)
        ((_, comparison),) = self._compare(cells, design, network, denoised, transform_batch, True)
        return comparison.genes(terms).reset_index(drop=True)

    def _compare(
        self,
        cells: Cells,
        design: Design,
        network: Network,
        denoised: bool,
        transform_batch: Batches,
        strict: bool,
    ) -> Iterator[tuple[dict[str, Any], Comparison]]:
        """Each comparison that has enough cells. Any other is an error if `strict`, and else a warning."""
        if transform_batch is not None and not denoised:
            raise ValueError("Observed counts cannot be moved to another batch: pass denoised=True too.")
        skipped, failed, n_done = [], set[int | None](), 0
        for level, strata in design.strata():
            tally = self._tally(cells, strata, network, denoised, transform_batch)
            for group in design.tested:
                name = design.groups.values[group]
                first, second = design.replicates(strata, tally.n_cells, group)
                if design.is_enough(min(len(first), len(second))):
                    n_done += 1
                    sides = tally.side(first), tally.side(second), tally.auroc(group, design.reference)
                    keys = {"group": name} if design.levels is None else {"within": level, "group": name}
                    yield keys, Comparison(network, *sides)
                    continue
                small = design.reference if design.is_enough(len(first)) else group
                skipped.append(design.describe(small) + ("" if design.levels is None else f" in {level!r}"))
                if design.levels is None:
                    failed.add(small)
        if skipped or not n_done:
            message = design.too_small(list(dict.fromkeys(skipped)) or ["every group"], failed)
            if strict or not n_done:
                raise ValueError(message)
            warnings.warn(message, stacklevel=3)

    @torch.inference_mode()
    def _tally(
        self, cells: Cells, strata: Strata, network: Network, denoised: bool, transform_batch: Batches
    ) -> Tally:
        modality, positions = network.wiring.modality, strata.positions
        encoder, n_terms = self.module.encoders[modality], len(network.kink)
        few = positions[:: -(-len(positions) // _PILOT)]
        pilot = [
            encoder.activity(x) for _, x in self._inputs(cells, few, modality, denoised, transform_batch)
        ]
        seen = torch.cat(pilot).cpu().numpy() if pilot else np.zeros((1, n_terms))
        tally = Tally(strata, seen, network.kink, network.readings.shape[1])
        for rows, inputs in self._inputs(cells, positions, modality, denoised, transform_batch):
            activity = encoder.activity(inputs).float().cpu().numpy()
            tally.add(strata.of_cell[rows], activity, by_cell(inputs) @ network.readings)
        return tally

    def _inputs(
        self, cells: Cells, positions: np.ndarray, modality: str, denoised: bool, transform_batch: Batches
    ) -> Iterator[tuple[np.ndarray, Inputs]]:
        """Chunks of the encoder's inputs, each with the places in `positions` of the cells that have them."""
        scaler, decoder, start = self.module.encoders[modality].scaler, self.module.decoders[modality], 0
        if denoised:
            for batch, values in self._decoded(cells, positions, decoder.expected, transform_batch):
                yield start + np.arange(batch.n_cells), decoder.as_input(values, scaler).T
                start += batch.n_cells
            return
        for batch in self._minibatches(cells, positions):
            if (part := batch.measured.get(modality)) is not None:
                rows = np.arange(batch.n_cells) if part.cells is None else part.cells.cpu().numpy()
                yield start + rows, scaler(part)
            start += batch.n_cells
