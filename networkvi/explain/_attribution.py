"""The shift between two groups in the embedding, split into parts that sum to it."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
from torch import Tensor

from networkvi.data import Cells, Inputs, Minibatch, by_cell
from networkvi.explain._paths import Pass, Paths, array
from networkvi.infer import Embedding, Fitted
from networkvi.tl import MIN_CELLS, Design

_N_STEPS = 16
_PAIRS = 256
_NAMES = {"covariates": "covariates", "measured": "modalities measured", "correction": "batch correction"}


def attribute_shift(fitted: Fitted, cells: Cells, design: Design, by: str) -> pd.DataFrame:
    """The parts of the distance between the mean embeddings of the design's two groups."""
    ((_, strata),) = design.strata()
    is_first = strata.group[strata.of_cell] == design.tested[0]
    for side, group in ((is_first, design.tested[0]), (~is_first, design.reference)):
        if side.sum() < MIN_CELLS:
            raise ValueError(design.too_small([design.describe(group)], {group}))

    embedding, chunks = Embedding.of(fitted), []
    with torch.no_grad():
        for batch in fitted.minibatches(cells, strata.positions):
            found = fitted.module.inference(batch)
            chunks.append((array(embedding(found["qzm"], batch.codes[:, 0])), array(found["has"][..., 0].T)))
    latent, has = map(np.concatenate, zip(*chunks, strict=True))
    shift = latent[is_first].mean(0, dtype=np.float64) - latent[~is_first].mean(0, dtype=np.float64)
    distance = float(np.linalg.norm(shift))
    direction = shift / (distance or 1)
    # Cells are paired with others of the same modalities, and then by their rank along the shift.
    order = np.lexsort((latent @ direction, *has.T))
    first, second = (strata.positions[order[side[order]]] for side in (is_first, ~is_first))
    at_first, at_second, weights = couple(len(first), len(second))

    attribution = Attribution(fitted, {name: Paths(fitted, name) for name in fitted.wirings}, direction, by)
    sides = (fitted.minibatches(cells, side, _PAIRS) for side in (first[at_first], second[at_second]))
    for start, (a, b) in enumerate(zip(*sides, strict=True)):
        attribution.add(a, b, weights[start * _PAIRS : (start + 1) * _PAIRS])
    architecture = fitted.module.architecture
    reads = architecture.encode_covariates or architecture.covariate_attention or fitted.is_query
    varies = cells.codes.any() or cells.values.any()
    return attribution.table(distance, covariates=bool(reads and varies))


def couple(n_first: int, n_second: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs of like rank in two ordered groups, weighted so that each cell counts as in its group's mean."""
    cuts = np.union1d(np.arange(n_first + 1) * n_second, np.arange(n_second + 1) * n_first)
    return cuts[:-1] // n_second, cuts[:-1] // n_first, np.diff(cuts) / cuts[-1]


class Attribution:
    """Sums, over pairs of cells, each part's share in their distance along `direction`."""

    def __init__(self, fitted: Fitted, paths: Mapping[str, Paths], direction: np.ndarray, by: str) -> None:
        self.module, self.embedding, self.paths, self.by = fitted.module, Embedding.of(fitted), paths, by
        self.direction = torch.as_tensor(direction, dtype=torch.float32, device=self.module.device)
        self._sums: dict[tuple[str, str], np.ndarray] = {}

    def add(self, first: Minibatch, second: Minibatch, weight: np.ndarray) -> None:
        """Count in these pairs."""
        runs = [[paths.run(batch) for paths in self.paths.values()] for batch in (first, second)]
        (hidden1, has1), (hidden2, has2) = (self._stacked(side, len(weight)) for side in runs)
        both, own = has1 & has2, [first.codes[:, 0], second.codes[:, 0]]
        # Where a pair's batches are corrected differently, each cell counts half in either batch.
        batches = own if self.embedding.correction and not torch.equal(*own) else own[:1]
        with torch.no_grad():
            ends = self._along(hidden1, both, batches) - self._along(hidden2, both, batches)
            whole = self._along(hidden1, has1, batches) - self._along(hidden2, has2, batches)
            if (has1 != has2).any():
                self._count("", "measured", array(whole - ends) @ weight[:, None])
            if len(batches) > 1:
                seen = self._along(hidden1, has1, own[:1]) - self._along(hidden2, has2, own[1:])
                self._count("", "correction", array(seen - whole) @ weight[:, None])
        slopes = self._slopes(hidden1, hidden2, both, batches, ends)
        weighted = array(slopes) * weight[:, None].astype(np.float32)
        for paths, a, b, slope, shared in zip(self.paths.values(), *runs, weighted, array(both), strict=True):
            if a is not None and b is not None and shared.any():
                self._split(paths, a, b, slope[shared[:, 0]], np.flatnonzero(shared))

    def table(self, shift: float, *, covariates: bool) -> pd.DataFrame:
        """Every part, largest first."""
        frames = []
        for (modality, kind), sums in self._sums.items():
            if kind == "feature":
                frames += self._genes(modality, sums)
            elif kind != "covariates" or covariates:
                frames.append(_frame(modality, kind, *self._names(modality, kind, len(sums)), sums))
        table = pd.concat(frames).sort_values("attribution", ascending=False, kind="stable")
        return table.assign(share=table["attribution"] / (shift or np.nan)).reset_index(drop=True)

    def _stacked(self, runs: list[Pass | None], n_cells: int) -> tuple[Tensor, Tensor]:
        hidden = self.direction.new_zeros(len(runs), n_cells, self.module.architecture.n_hidden)
        has = torch.zeros_like(hidden[..., :1], dtype=torch.bool)
        for at, run in enumerate(runs):
            if run is not None:
                hidden[at, run.cells], has[at, run.cells] = run.hidden, True
        return hidden, has

    def _along(self, hidden: Tensor, has: Tensor, batches: list[Tensor]) -> Tensor:
        each = [
            paths.encoder.posterior(rows) for paths, rows in zip(self.paths.values(), hidden, strict=True)
        ]
        means, log_vars = (torch.stack(tensors) * has for tensors in zip(*each, strict=True))
        z = self.module.mixer(means, log_vars, has)[0]
        return torch.stack([self.embedding(z, batch) for batch in batches]).mean(0) @ self.direction

    @torch.enable_grad()
    def _slopes(
        self, first: Tensor, second: Tensor, has: Tensor, batches: list[Tensor], ends: Tensor
    ) -> Tensor:
        """The mean gradient along the line between two cells' hidden layers."""
        step, slopes = (first - second) * has, torch.zeros_like(first)
        for point, weight in zip(*np.polynomial.legendre.leggauss(_N_STEPS), strict=True):
            hidden = (second + float(point + 1) / 2 * step).requires_grad_()
            along = self._along(hidden, has, batches).sum()
            slopes += float(weight) / 2 * torch.autograd.grad(along, hidden)[0]
        # The quadrature's error is put back along the line: the least change that makes the sum exact.
        error = (ends - (slopes * step).sum((0, 2))) / step.square().sum((0, 2)).clamp(min=1e-8)
        return slopes + error[:, None] * step

    def _split(self, paths: Paths, a: Pass, b: Pass, slope: np.ndarray, cells: np.ndarray) -> None:
        """Share out one modality's part. What no node or free unit accounts for is the covariates'."""
        modality = paths.wiring.modality
        at_a, at_b = np.searchsorted(a.cells, cells), np.searchsorted(b.cells, cells)

        def by_feature(multipliers: np.ndarray, first: Inputs, second: Inputs) -> None:
            change = sp.csr_matrix(by_cell(first)[at_a]) - sp.csr_matrix(by_cell(second)[at_b])
            self._count(modality, "feature", np.asarray(change.multiply(multipliers.T).sum(0)).ravel())

        explained = np.float64(0)
        if paths.from_nodes is not None and paths.to_genes is not None:
            assert a.nodes is not None and b.nodes is not None
            credit, first, second = paths.from_nodes @ slope.T, a.nodes[:, at_a], b.nodes[:, at_b]
            parts = np.einsum("uc,uc->u", credit, array(first - second))
            explained += parts.sum(dtype=np.float64)
            if self.by == "term":
                kind = "gene" if paths.terms is None else "term"
                n_nodes = len(paths.wiring.gene_ids if paths.terms is None else paths.wiring.term_ids)
                self._count(modality, kind, parts.reshape(n_nodes, -1).sum(1))
            elif self.by == "gene":
                if paths.terms is not None:
                    credit = paths.terms.down(credit, paths.terms.sums(first), paths.terms.sums(second))
                by_feature(paths.to_genes.T @ credit, a.node_inputs, b.node_inputs)
        if paths.from_free is not None and paths.to_free is not None:
            assert a.free is not None and b.free is not None
            credit = paths.from_free @ slope.T
            parts = np.einsum("pc,cp->p", credit, array(a.free[at_a] - b.free[at_b]))
            explained += parts.sum(dtype=np.float64)
            if self.by == "term":
                self._count(modality, "program", parts)
            elif self.by == "gene":
                by_feature(paths.to_free @ credit, a.free_inputs, b.free_inputs)
        if self.by == "modality":
            self._count(modality, "modality", explained)
        whole = (slope * array(a.hidden[at_a] - b.hidden[at_b])).sum(dtype=np.float64)
        self._count(modality, "covariates", whole - explained)

    def _count(self, modality: str, kind: str, parts: np.ndarray | np.float64) -> None:
        self._sums[modality, kind] = self._sums.get((modality, kind), 0) + np.atleast_1d(parts).astype(
            np.float64
        )

    def _names(self, modality: str, kind: str, n_parts: int) -> tuple[object, object]:
        if kind == "term":
            return self.paths[modality].wiring.term_ids, self.paths[modality].wiring.term_names
        if kind == "gene":
            return self.paths[modality].wiring.gene_ids, self.paths[modality].wiring.gene_names
        name = (_NAMES | {"modality": modality}).get(kind)
        names = program_names(n_parts) if name is None else name
        return names, names

    def _genes(self, modality: str, features: np.ndarray) -> list[pd.DataFrame]:
        """A feature's part goes to its genes, by the prior's weights; a feature with none keeps it."""
        wiring = self.paths[modality].wiring
        total = np.bincount(wiring.link_feature, wiring.link_weight, len(features))
        parts = features[wiring.link_feature] * wiring.link_weight / total[wiring.link_feature]
        genes, alone = np.bincount(wiring.link_gene, parts, len(wiring.gene_ids)), wiring.features[total == 0]
        frames = [
            _frame(modality, "gene", wiring.gene_ids, wiring.gene_names, genes),
            _frame(modality, "feature", alone, alone, features[total == 0]),
        ]
        return [frame for frame in frames if len(frame)]


def program_names(n_programs: int) -> list[str]:
    return [f"program {number}" for number in range(n_programs)]


def _frame(modality: str, kind: str, ids: object, names: object, parts: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({"modality": modality, "kind": kind, "id": ids, "name": names, "attribution": parts})
