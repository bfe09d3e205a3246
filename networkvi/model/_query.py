"""Mapping new cells onto a trained reference."""

import os
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from mudata import MuData
from sklearn.neighbors import KNeighborsClassifier

from networkvi.data._cells import Cells
from networkvi.data._padding import padded
from networkvi.data._register import extend
from networkvi.data._tables import Data
from networkvi.model import _published
from networkvi.model._encoding import EncodingMixin
from networkvi.model._storage import Folder, StorageMixin

_FIRST_LAYERS = ("genes", "programs")


class QueryMixin(EncodingMixin, StorageMixin):
    """Query mapping and label transfer."""

    @classmethod
    @_published.translated(_published.query)
    def load_query_data(
        cls,
        adata: Data,
        reference_model: "Self | Folder",
        *,
        unfrozen: bool | Literal["first_layers"] = False,
        accelerator: str = "auto",
        device: int | str = "auto",
    ) -> Self:
        """A copy of the reference model for new cells, ready to train.

        Features are aligned by name, and those that the query lacks are masked; so are whole modalities.
        Training then learns only the rows of new batches and categories, so reference cells do not move.

        Parameters
        ----------
        adata
            The query, an AnnData or a MuData, with the reference's batch and covariate columns.
        reference_model
            A trained model, or the folder that it was saved to. It is not changed.
        unfrozen
            `True` trains all weights, and `"first_layers"` also those that read features. Either way,
            reference cells move.
        accelerator, device
            Where to put the model.
        """
        if unfrozen not in (False, True, "first_layers"):
            raise ValueError(f"unfrozen is {unfrozen!r}: pass False, True or 'first_layers'.")
        reference = cls._reference(reference_model)
        reference._check_if_trained(warn=False)
        layout = extend(reference._layout, adata)
        with torch.random.fork_rng(devices=[]):
            model = cls.__new__(cls)._assemble(adata, layout, reference.prior, reference.module.architecture)
        known, state = reference.module.state_dict(), model.module.state_dict()
        # A new block of categories starts at the mean of the reference's.
        start = {name: known[name.rsplit(".", 1)[0] + ".0"].mean(0) for name in state if name not in known}
        model.module.load_state_dict(
            known | {name: row.expand_as(state[name]) for name, row in start.items()}
        )
        for name, parameter in model.module.named_parameters():
            is_first = name.startswith("encoders.") and name.split(".")[2] in _FIRST_LAYERS
            opened = unfrozen is True or (unfrozen == "first_layers" and is_first)
            parameter.requires_grad_(name in start or (opened and parameter.requires_grad))
        model.is_trained_ = model._is_query = True
        model._move(accelerator, device)
        return model

    @classmethod
    def prepare_query_anndata(
        cls,
        adata: AnnData,
        reference_model: "Self | Folder",
        return_reference_var_names: bool = False,
        inplace: bool = True,
    ) -> AnnData | pd.Index | None:
        """Give a query the reference's features, in order, as scvi-tools does.

        :meth:`load_query_data` does not need this. Features that the query lacks are filled with zeros and
        marked in `var["networkvi_padded"]`, so that they stay masked. Other features are dropped.

        Returns
        -------
        The reference's feature names if asked for; else a new AnnData, or `None` with `inplace`.
        """
        layout = cls._reference(reference_model)._layout
        features = {
            n: names
            for n, names in layout.features.items()
            if n != "protein" or not layout.setup.protein_obsm_key
        }
        if return_reference_var_names:
            return pd.Index([name for names in features.values() for name in names])
        if not isinstance(adata, AnnData):
            raise TypeError(f"This is a {type(adata).__name__}, not an AnnData: call prepare_query_mudata.")
        matrices = Cells(adata, layout).matrices
        if layout.setup.mods:
            features = {name: features[name] for name in matrices}
        result = padded(adata, features, matrices)
        if not inplace:
            return result
        adata._init_as_actual(result)
        return None

    @classmethod
    def prepare_query_mudata(
        cls,
        mdata: MuData,
        reference_model: "Self | Folder",
        return_reference_var_names: bool = False,
        inplace: bool = True,
    ) -> MuData | dict[str, pd.Index] | None:
        """:meth:`prepare_query_anndata` for each modality. One that the query lacks stays absent."""
        layout = cls._reference(reference_model)._layout
        if return_reference_var_names:
            return {
                layout.setup.mods.get(name, name): pd.Index(names) for name, names in layout.features.items()
            }
        if not isinstance(mdata, MuData):
            raise TypeError(f"This is a {type(mdata).__name__}, not a MuData: call prepare_query_anndata.")
        result = mdata if inplace else mdata.copy()
        matrices = Cells(result, layout).matrices
        parts = {
            m.table.mod: padded(m.table.owner, {name: layout.features[name]}, matrices)
            for name, m in matrices.items()
        }
        for key, part in parts.items():
            result.mod[key] = part
        result.update()
        return None if inplace else result

    def transfer_labels(
        self, reference: Data, labels_key: str, *, adata: Data | None = None, n_neighbors: int = 15
    ) -> pd.DataFrame:
        """Label each cell by a vote of its nearest reference cells in the latent space.

        Parameters
        ----------
        reference
            The labelled cells. Those whose label is missing do not vote.
        labels_key
            The `obs` column of their labels.
        adata
            The cells to label. By default, the model's own.
        n_neighbors
            The number of votes, each weighted by the inverse of its distance.

        Returns
        -------
        For each cell, `label`, and `uncertainty`: the share of the vote that went to other labels. A kind of
        cell that the reference lacks can still get a confident label; its `distance`, the mean to its voters
        as a multiple of the reference's median, is then high.
        """
        labels = self._cells(reference).column(labels_key).astype("category")
        voters = np.flatnonzero(labels.notna())
        if not 0 < n_neighbors < len(voters):
            raise ValueError(
                f"n_neighbors is {n_neighbors}, and {len(voters)} cells have a label: pass fewer, above 0."
            )
        known = self.get_latent_representation(reference, indices=voters)
        vote = KNeighborsClassifier(n_neighbors, weights="distance").fit(
            known, labels.cat.codes.to_numpy()[voters]
        )
        latent = self.get_latent_representation(adata)
        shares = vote.predict_proba(latent)
        own = vote.kneighbors(known[:: 1 + len(known) // 2000], n_neighbors + 1)[0][:, 1:]
        columns: dict[str, Any] = {
            "label": pd.Categorical.from_codes(vote.classes_[shares.argmax(1)], labels.cat.categories),
            "uncertainty": 1 - shares.max(1),
            "distance": vote.kneighbors(latent)[0].mean(1) / np.median(own.mean(1)),
        }
        return pd.DataFrame(columns, index=self._validate_anndata(adata).obs_names)

    @classmethod
    def _reference(cls, model: "Self | Folder") -> Self:
        if isinstance(model, str | os.PathLike):
            return cls._from_stored(cls._read(model), None)
        if not isinstance(model, QueryMixin):
            raise TypeError(f"reference_model is a {type(model).__name__}: pass a NETWORKVI or its folder.")
        return model
