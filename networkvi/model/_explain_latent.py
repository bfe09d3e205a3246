"""What the model uses: the parts of a latent shift, free programs, peak weights and attention."""

from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from networkvi._messages import unknown
from networkvi.data._tables import Data
from networkvi.interpret._attribution import Attribution, couple, program_names
from networkvi.interpret._design import MIN_CELLS
from networkvi.interpret._weights import array, by_cell, link_weights, prior_weights, program_weights
from networkvi.model._explain_core import ExplainingCore

_PARTS = ("term", "gene", "modality")
_PAIRS = 256


class LatentMixin(ExplainingCore):
    """`attribute_shift`, and the tables of what the encoders learned."""

    def attribute_shift(
        self,
        groupby: str,
        group1: Any,
        group2: Any = None,
        *,
        by: Literal["term", "gene", "modality"] = "term",
        adata: Data | None = None,
    ) -> pd.DataFrame:
        """Split the distance between two groups' mean places in the latent space into parts that sum to it.

        Parameters
        ----------
        groupby, group1, group2
            The `obs` column, a group, and the group to compare it with; by default, all other cells.
        by
            What to split the distance among.
        adata
            Other data, which are aligned to the model by name. By default, the model's own.

        Returns
        -------
        A row for each part, largest first: its `modality`, `kind`, `id` and `name`; its `attribution`, in
        units of the latent space; and its `share` of the distance. A negative part draws the groups together.
        Beside the kind asked for there may be a free `"program"`, a `"feature"` with no gene in the prior,
        the `"covariates"` that an encoder reads, and `"measured"`: what follows from cells having different
        modalities.
        """
        if by not in _PARTS:
            raise ValueError(unknown("kind of part", by, _PARTS, "attribute_shift"))
        cells = self._encodable(adata)
        design = self._one_comparison(cells, groupby, group1, group2)
        ((_, strata),) = design.strata()
        is_first = strata.group[strata.of_cell] == design.tested[0]
        for side, group in ((is_first, design.tested[0]), (~is_first, design.reference)):
            if side.sum() < MIN_CELLS:
                raise ValueError(design.too_small([design.describe(group)], {group}))

        with torch.no_grad():
            posteriors = map(self.module.inference, self._minibatches(cells, strata.positions))
            chunks = [(array(each["qzm"]), array(each["has"][..., 0].T)) for each in posteriors]
        latent, has = map(np.concatenate, zip(*chunks, strict=True))
        shift = latent[is_first].mean(0, dtype=np.float64) - latent[~is_first].mean(0, dtype=np.float64)
        distance = float(np.linalg.norm(shift))
        direction = shift / (distance or 1)
        # Cells are paired with others of the same modalities, and then by their rank along the shift.
        order = np.lexsort((latent @ direction, *has.T))
        first, second = (strata.positions[order[side[order]]] for side in (is_first, ~is_first))
        at_first, at_second, weights = couple(len(first), len(second))

        attribution = Attribution(
            self.module, {name: self._paths(name) for name in self._prior}, direction, by
        )
        sides = (self._minibatches(cells, side, _PAIRS) for side in (first[at_first], second[at_second]))
        for start, (a, b) in enumerate(zip(*sides, strict=True)):
            attribution.add(a, b, weights[start * _PAIRS : (start + 1) * _PAIRS])
        architecture = self.module.architecture
        reads = architecture.encode_covariates or architecture.covariate_attention or self._is_query
        varies = cells.codes.any() or cells.values.any()
        return attribution.table(distance, covariates=bool(reads and varies))

    @torch.no_grad()
    def get_programs(
        self, modality: str | None = None, *, n_top: int | None = 10, adata: Data | None = None
    ) -> pd.DataFrame:
        """The top features of each free program, which reads what the ontology would lose.

        Parameters
        ----------
        modality
            `"rna"`, `"protein"` or `"atac"`. By default, the first of these that the model has.
        n_top
            Features for each program; `None` for all.
        adata
            Other data, which are aligned to the model by name. By default, the model's own.

        Returns
        -------
        `program`; `feature`; its `weight`; and its `share` of the program's variance between cells, by which
        features are ranked. A program's sign, and its number, differ from seed to seed.
        """
        if n_top is not None and n_top < 1:
            raise ValueError(f"n_top is {n_top}: pass at least 1, or None for all features.")
        self._check_if_trained(warn=False)
        modality, cells = self._modality(modality), self._cells(adata)
        if (encoder := self.module.encoders[modality]).programs is None:
            raise ValueError(f"The {modality} encoder has no free programs: terms cover all of its features.")
        weights, features = program_weights(encoder), array(encoder.programs.columns)
        n_cells, total, products = 0, np.zeros(len(weights)), np.zeros(weights.shape)
        for batch in self._minibatches(cells, cells.positions()):
            if (part := batch.measured.get(modality)) is not None:
                inputs = by_cell(encoder.scaler(part)).astype(np.float64)
                n_cells += inputs.shape[0]
                total += np.asarray(inputs.sum(0)).ravel()
                products += inputs.T @ (inputs @ weights)
        if n_cells < 2:
            raise ValueError(
                f"Programs need at least two cells with {modality}, and the data have {n_cells}."
            )
        variance = (weights * (products - np.outer(total, total @ weights) / n_cells))[features]
        shares = variance / variance.sum(0)
        top = np.argsort(-shares, axis=0, kind="stable")[:n_top].T
        program, row = np.repeat(np.arange(len(top)), top.shape[1]), top.ravel()
        return pd.DataFrame(
            {
                "program": np.array(program_names(len(top)), dtype=object)[program],
                "feature": self._prior[modality].features[features[row]],
                "weight": weights[features[row], program],
                "share": shares[row, program],
            }
        )

    def get_peak_gene_weights(self) -> pd.DataFrame:
        """Each link of a `peak` and a `gene`: its `prior_weight`, its learned `weight` and their `ratio`.

        Links come from the peaks' places. Training only scales them, so a ratio above 1 says that the model
        leans on a peak, not that the peak regulates the gene.
        """
        self._check_if_trained(warn=False)
        modality = self._modality("atac")
        if (genes := self.module.encoders[modality].genes) is None:
            raise ValueError("The atac encoder has no genes: it is dense, or its peaks reach none.")
        wiring, learned = self._prior[modality], link_weights(genes)
        prior = prior_weights(wiring).tocoo()
        weight = np.asarray(learned[prior.row * (learned.shape[0] // prior.shape[0]), prior.col]).ravel()
        columns = {"peak": wiring.features[prior.col], "gene": wiring.gene_names[prior.row]}
        return pd.DataFrame(
            columns | {"prior_weight": prior.data, "weight": weight, "ratio": weight / prior.data}
        )

    @torch.no_grad()
    def get_covariate_attention(
        self, *, groupby: str | None = None, modality: str | None = None, adata: Data | None = None
    ) -> pd.DataFrame:
        """How much each term attends to each covariate, from 0 to 1, as a mean over cells.

        The weight grows with the shift that the covariate causes in the term, and is near 0 where there is
        none. The model must be built with `covariate_attention=True`.

        Parameters
        ----------
        groupby
            An `obs` column, to average within each of its groups.
        modality
            `"rna"`, `"protein"` or `"atac"`. By default, the first of these that the model has.
        adata
            Other data, which are aligned to the model by name. By default, the model's own.

        Returns
        -------
        Terms × covariates, indexed by `term` and `name`; with `groupby`, by `group` first.
        """
        modality = self._modality(modality)
        if (attention := self._term_encoder(modality).attention) is None:
            raise ValueError("The model has no attention: build it with covariate_attention=True.")
        wiring, cells = self._prior[modality], self._encodable(adata)
        keys = [*self._layout.categorical_keys, *self._layout.setup.continuous_keys]
        if keys == [None]:
            raise ValueError(
                "The model has no covariates: name a batch_key or covariates when you set it up."
            )
        groups = self._groups(cells, groupby, None)
        sums, n_cells = np.zeros((len(keys), len(wiring.term_ids), groups.n)), np.zeros(groups.n)
        for batch, members in groups.along(self._minibatches(cells, groups.positions)):
            if (part := batch.measured.get(modality)) is not None:
                members = members if part.cells is None else members[array(part.cells)]
                sums += array(attention.weights(part.take(batch.codes), part.take(batch.values))) @ members
                n_cells += members.sum(0)
        columns = {key: sums[at] for at, key in enumerate(keys) if key is not None}
        terms = {"term": wiring.term_ids, "name": wiring.term_names}
        table = groups.table(terms, columns, n_cells)
        return table.set_index(list(table.columns[: -len(columns)])).rename_axis(columns="covariate")
