"""What if: the model's response to changed features or terms."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from networkvi._messages import unknown
from networkvi.data._cells import Cells
from networkvi.data._tables import Data
from networkvi.interpret._groups import Groups
from networkvi.interpret._perturbation import Response, features_of
from networkvi.interpret._screen import Screen
from networkvi.interpret._weights import array
from networkvi.model._explain_core import ExplainingCore
from networkvi.model._results import Names, choose
from networkvi.module._minibatch import Minibatch
from networkvi.nn._scalar_op import ScalarOp

_VALUES_AT_ONCE = 2**22  # Cells times features in a chunk, which is dense.
_ROWS = ("gene", "term")


class PerturbationMixin(ExplainingCore):
    """`perturb` and `screen_genes`. Both show the model's sensitivity, and predict no experiment."""

    @torch.no_grad()
    def perturb(
        self,
        targets: str | Sequence[str],
        op: ScalarOp | None = None,
        *,
        modality: str | None = None,
        groupby: str | None = None,
        adata: Data | None = None,
        indices: Any = None,
    ) -> pd.DataFrame:
        """Change some features or terms together, and see what follows in the model.

        This is the model's sensitivity, not a causal prediction.

        Parameters
        ----------
        targets
            Features of the modality, genes (which stand for all their features), or the IDs of terms.
        op
            What to do to a feature's counts, or to a term's activity. By default, multiply by zero: a
            knock-out for a feature, and the reference cells' mean for a term.
        modality
            `"rna"`, `"protein"` or `"atac"`. By default, the first of these that the model has. Cells that
            lack it are left out.
        groupby
            An `obs` column, to average within each of its groups.
        adata
            Other data, which are aligned to the model by name. By default, the model's own.
        indices
            Cells by position, name or boolean mask.

        Returns
        -------
        The mean over cells `before`, and its `change`, with a row for each `modality`, `kind`, `id` and
        `name`. The kinds are `"term"`, `"latent"` for each dimension, and `"decoded"` for each feature of
        every modality.
        """
        modality, cells = self._modality(modality), self._encodable(adata)
        cells.require_covariates()
        wiring, encoder = self._prior[modality], self.module.encoders[modality]
        names, term_ids = _listed(targets, "targets"), wiring.term_ids[: 0 if encoder.terms is None else None]
        known_terms = set(term_ids) - set(wiring.features)
        is_term = [name in known_terms for name in names]
        features = features_of(wiring, [name for name in names if name not in known_terms], term_ids)
        if any(is_term) and features:
            raise ValueError("targets holds both terms and features: perturb one kind at a time.")
        chosen = np.unique(np.concatenate(features)) if features else choose(names, term_ids, "term")

        dimensions = [f"latent {at}" for at in range(self.module.architecture.n_latent)]
        blocks: list[tuple[str, str, Any, Any]] = [
            (modality, "term", term_ids, wiring.term_names[: len(term_ids)]),
            ("", "latent", dimensions, dimensions),
        ]
        blocks += [(name, "decoded", each.features, each.features) for name, each in self._prior.items()]
        groups = self._groups(cells, groupby, indices)
        before, changes = ([np.zeros((len(block[2]), groups.n)) for block in blocks] for _ in range(2))
        n_cells = np.zeros(groups.n)
        for batch, members, response in self._responses(cells, groups, modality, op):
            change = response.of_features(chosen) if features else response.of_terms(chosen)
            z, moved = response.posterior["qzm"], change.cells
            n_cells += members.sum(0)
            if len(term_ids):
                before[0] += array(encoder.activity(response.run.inputs)).T @ members[response.run.cells]
                changes[0][change.terms] += change.activity @ members[moved]
            before[1] += array(z).T @ members
            changes[1] += array(change.latent).T @ members[moved]
            for at, decoder in enumerate(self.module.decoders.values(), start=2):
                old = decoder.expected(z, batch.codes, batch.values)
                new = decoder.expected(z[moved] + change.latent, batch.codes[moved], batch.values[moved])
                before[at] += array(old).T @ members
                changes[at] += array(new - old[moved]).T @ members[moved]
        about = pd.concat(
            pd.DataFrame(dict(zip(("modality", "kind", "id", "name"), block, strict=True)))
            for block in blocks
            if len(block[2])
        )
        sums = {"before": np.concatenate(before), "change": np.concatenate(changes)}
        return groups.table(about, sums, n_cells)

    @torch.no_grad()
    def screen_genes(
        self,
        genes: Names = None,
        op: ScalarOp | None = None,
        *,
        by: Literal["gene", "term"] = "gene",
        modality: str | None = None,
        groupby: str | None = None,
        adata: Data | None = None,
        indices: Any = None,
    ) -> pd.DataFrame:
        """Perturb genes one at a time, and rank them by how far the cells move in the latent space.

        `genes` names genes or features; by default all features for RNA and protein, and all genes for ATAC.
        Other parameters are as in :meth:`perturb`.

        Returns
        -------
        By `"gene"`: each `gene`, with `latent_shift`, the mean distance that cells move; `fraction`, the
        share of cells whose counts change; and `top_terms`, the IDs of the terms that change most. By
        `"term"`: each `gene` with every `term` (and `name`) that it reaches, and the mean `change` in that
        term's activity.
        """
        if by not in _ROWS:
            raise ValueError(unknown("kind of row", by, _ROWS, "screen_genes"))
        modality, cells = self._modality(modality), self._encodable(adata)
        wiring = self._prior[modality]
        if by == "term":
            self._term_encoder(modality)
        every = wiring.gene_names if modality == "atac" else wiring.features
        names = _listed(every if genes is None else genes, "genes")
        features, groups = features_of(wiring, names), self._groups(cells, groupby, indices)
        screen = Screen(wiring, names, groups)
        for _, members, response in self._responses(cells, groups, modality, op):
            screen.add(map(response.of_features, features), members)
        return screen.by_gene() if by == "gene" else screen.by_term()

    def _responses(
        self, cells: Cells, groups: Groups, modality: str, op: ScalarOp | None
    ) -> Iterator[tuple[Minibatch, np.ndarray, Response]]:
        """Each minibatch, its cells × groups (no group for a cell without the modality), and its response."""
        op = ScalarOp("multiply", 0) if op is None else op
        if not isinstance(op, ScalarOp):
            raise TypeError(f"op is {op!r}: pass a networkvi.nn.ScalarOp, such as ScalarOp('multiply', 2).")
        paths = self._paths(modality)
        size = int(
            np.clip(_VALUES_AT_ONCE // max(len(each.features) for each in self._prior.values()), 64, 1024)
        )
        for batch, members in groups.along(self._minibatches(cells, groups.positions, size)):
            if (run := paths.run(batch)) is not None:
                members[np.setdiff1d(np.arange(batch.n_cells), run.cells)] = 0
                yield batch, members, Response(self.module, paths, batch, run, op)


def _listed(names: Any, argument: str) -> list[str]:
    listed = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    if not listed:
        raise ValueError(f"{argument} is empty: name at least one.")
    return listed
