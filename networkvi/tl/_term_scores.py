"""Terms as a stream of scores: weighted sums of their genes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from anndata import AnnData
from torch.nn.functional import embedding_bag

from networkvi._modalities import record
from networkvi.data import (
    MIN_SD,
    Cells,
    Inputs,
    Names,
    Out,
    by_cell,
    choose_terms,
    collect,
    gene_weights,
    prior_weights,
)
from networkvi.prior import Collection, WeightedSets, Wiring
from networkvi.stats import look_alikes
from networkvi.tl._source import Source
from networkvi.tl._tally import Chunk

_BLOCK = 256
_CACHED = 64  # Cells whose dense genes stay in the CPU's cache.


class TermScores:
    """Scores in standard deviations of the reference cells, and the matrices that explain them.

    `members` is terms × genes: 1, or -1 for a gene that the term represses.
    """

    def __init__(self, source: Source, sets: WeightedSets) -> None:
        self.source, self.sets, self.cells, self.imputes = source, sets, source.cells, source.imputes
        self.modalities = list(self.cells.matrices) if source.imputes else [source.modality]
        self.n_features, self.n_scores = sets.links.shape[1], len(sets.term_ids)
        self.members = sets.weights.sign()

    @classmethod
    def of(cls, source: Source, prior: Collection | Wiring | None) -> "TermScores":
        """The terms of a user's prior. Those of a `Prior` weigh their genes as a model's do at its start."""
        if (collection := source.take_prior(prior)) is not None:
            return cls(source, source.sets(collection))
        modality = source.modality
        wiring = source.wirings[modality]
        if not len(wiring.term_ids):
            raise ValueError(
                f"The {modality} features reach no term: pass another prior, or another modality."
            )
        sets = sets_of(wiring)
        weights = gene_weights(wiring, source.scalers[modality], source.cells, source.measured[modality])
        weights.resize(sets.weights.shape)
        return cls(source, replace(sets, weights=weights))

    @cached_property
    def alike(self) -> sp.csr_matrix:
        """Terms × terms: true for near-identical ones."""
        return look_alikes(self.members != 0)

    @cached_property
    def links(self) -> sp.csr_matrix:
        """Genes × features, as the scores read them."""
        return self.sets.links

    @cached_property
    def weights(self) -> sp.csr_matrix:
        """Terms × genes: how far a score rises with a gene."""
        return (sp.diags(1 / self._moments[1]) @ self.sets.weights).tocsr()

    def read(self, cells: Cells, positions: np.ndarray) -> Iterator[Chunk]:
        for rows, inputs in self.source.inputs(cells, positions):
            yield rows, self.scores(inputs), by_cell(inputs)

    def scores(self, inputs: Inputs) -> np.ndarray:
        """Cells × terms."""
        mean, sd = self._moments
        return (self._sums(inputs) - mean) / sd

    def chunks(self, positions: np.ndarray, columns: np.ndarray) -> Iterator[torch.Tensor]:
        """Consecutive chunks of cells × these terms, with NaN for a cell that lacks the modality."""
        blank, done = torch.full((1, len(columns)), torch.nan), 0
        for rows, inputs in self.source.inputs(self.cells, positions):
            yield from blank.expand(rows[0] - done, -1).split(_BLOCK)
            chunk, done = blank.repeat(rows[-1] + 1 - rows[0], 1), rows[-1] + 1
            chunk[rows - rows[0]] = torch.from_numpy(self.scores(inputs)[:, columns])
            yield chunk
        yield from blank.expand(len(positions) - done, -1).split(_BLOCK)

    def activity(self, positions: np.ndarray, terms: Names, out: Out) -> AnnData:
        """:meth:`chunks` as one AnnData."""
        sets, columns = self.sets, choose_terms(terms, self.sets)
        about = {"name": sets.term_names, "n_genes": sets.term_n_genes, "folded": sets.term_folded}
        var = pd.DataFrame(about, index=pd.Index(sets.term_ids, name="term")).iloc[columns].copy()
        uns = {"modality": self.source.modality, "prior": sets.source, "release": sets.release}
        values = collect(self.chunks(positions, columns), (len(positions), len(columns)), out)
        return AnnData(values, self.cells.obs.iloc[positions].copy(), var, uns={"networkvi": uns})

    @cached_property
    def _from_features(self) -> sp.csr_matrix:
        return (self.sets.weights @ self.sets.links).astype(np.float32)

    def _sums(self, inputs: Inputs) -> np.ndarray:
        features, matrix, sums = by_cell(inputs), self._from_features, []
        feature, indptr, weights = map(torch.from_numpy, (matrix.indices, matrix.indptr, matrix.data))
        for start in range(0, features.shape[0], _CACHED):
            part = features[start : start + _CACHED].T
            dense = part if isinstance(part, np.ndarray) else part.toarray(order="C")
            values = torch.from_numpy(np.ascontiguousarray(dense, np.float32))
            # A sparse product, which torch vectorises and SciPy does not.
            sums.append(embedding_bag(feature, values, indptr[:-1], mode="sum", per_sample_weights=weights))
        return torch.cat(sums, dim=1).numpy().T

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        source = self.source
        chunks = [self._sums(inputs) for _, inputs in source.inputs(source.reference, source.sample)]
        if not chunks:
            raise ValueError(f"The cells have no {source.modality} counts: choose another modality.")
        sums = np.concatenate(chunks)
        return sums.mean(0), sums.std(0).clip(min=MIN_SD)


def sets_of(wiring: Wiring) -> WeightedSets:
    """A wiring's terms, with a weight of 1 for each gene. Genes under no term are a test's background."""
    sets, n_linked = WeightedSets.of(wiring), len(wiring.gene_ids)
    n_genes = len(sets.gene_names) if record(wiring.modality).is_genes else n_linked
    links = sp.vstack([prior_weights(wiring), sets.links[n_linked:n_genes]], format="csr")
    return replace(sets, gene_names=sets.gene_names[:n_genes], links=links, weights=sets.weights[:, :n_genes])
