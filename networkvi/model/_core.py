"""What every topic of the model shares: its parts, and the way to its cells."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pandas as pd
import scvi
from scvi.model.base import ArchesMixin, BaseModelClass, VAEMixin
from tqdm.auto import tqdm

from networkvi._messages import unknown
from networkvi.data._cells import Cells
from networkvi.data._layout import Layout
from networkvi.data._loader import Loader
from networkvi.data._tables import Data, modality_named
from networkvi.model._scvi import Manager
from networkvi.model._wirings import Wirings
from networkvi.module._architecture import Architecture
from networkvi.module._encoder import Encoder
from networkvi.module._minibatch import Minibatch
from networkvi.module._vae import NetworkVAE

_INFERENCE_BATCH = 256
_SAMPLE = 2048  # Cells that set a modality's fixed statistics.


class Core(VAEMixin, ArchesMixin, BaseModelClass):
    """A scvi-tools model that reads its data through :class:`Cells`."""

    module: NetworkVAE
    history_: dict[str, pd.DataFrame] | None

    def _assemble(
        self, data: Data | None, layout: Layout, prior: Wirings, architecture: Architecture
    ) -> Self:
        manager = Manager(data, layout)
        BaseModelClass.__init__(self, registry=manager.registry)
        self._adata, self._adata_manager = data, manager
        self._layout, self._prior = layout, prior
        self._measured: tuple[Data | None, dict[str, np.ndarray]] = (None, {})
        self._is_query = False
        self.module = NetworkVAE(prior, architecture, layout.covariates).eval()
        self.init_params_ = {"non_kwargs": vars(architecture).copy(), "kwargs": {}}
        options = ", ".join(f"{name}={value}" for name, value in vars(architecture).items())
        self._model_summary_string = f"NetworkVI model with {options}\n{prior!r}"
        return self

    @property
    def prior(self) -> Wirings:
        """The prior, pruned to the data: one :class:`~networkvi.prior.Wiring` for each modality."""
        return self._prior

    def __repr__(self) -> str:
        # Plain text: scvi-tools prints through rich, which would read brackets in names as markup.
        return self.summary_string

    def _cells(self, adata: Data | None) -> Cells:
        """The boundary: the model's own data for `None`, else `adata` checked and aligned by name."""
        data = self._validate_anndata(adata)
        return Cells(data, self._layout, quiet=data is self._adata)

    def _encodable(self, adata: Data | None) -> Cells:
        """:meth:`_cells` for a step that needs the trained latent space."""
        self._check_if_trained(warn=False)
        cells = self._cells(adata)
        cells.warn_of_covariates()
        return cells

    def _minibatches(
        self, cells: Cells, positions: np.ndarray, batch_size: int | None = None
    ) -> Iterator[Minibatch]:
        """These cells in order, on the model's device, with a progress bar if the work is long."""
        self.module.eval()
        loader = Loader(cells, positions, _INFERENCE_BATCH if batch_size is None else batch_size)
        for batch in tqdm(loader, delay=5, leave=False, unit="minibatch"):
            yield batch.to(self.module.device)

    def _modality(self, name: str | None) -> str:
        """The model's name for a modality; its first for `None`."""
        if name is None:
            return next(iter(self._prior))
        keys = {key: modality for modality, key in self._layout.setup.mods.items()}
        if (
            modality := name if name in self._prior else keys.get(name) or modality_named(name)
        ) not in self._prior:
            raise ValueError(unknown("modality", name, self._prior, "the model"))
        return str(modality)

    def _term_encoder(self, modality: str) -> Encoder:
        """A modality's encoder, which must have terms."""
        if (encoder := self.module.encoders[modality]).terms is None:
            raise ValueError(
                f"The {modality} encoder has no terms: it was built without the ontology, or its features "
                f"reach none (see model.prior[{modality!r}].matches)."
            )
        return encoder

    def _sample(self, modality: str) -> np.ndarray:
        """Evenly spaced cells that have this modality."""
        cells = self._measured[1].get(modality, np.arange(0))
        size = min(len(cells), _SAMPLE)
        return cells[np.linspace(0, len(cells) - 1, size).round().astype(int)]

    def _validate_anndata(self, adata: Data | None = None, copy_if_view: bool = True) -> Data:
        if adata is None and self._adata is None:
            raise ValueError("The model was loaded without data: pass adata here, or to NETWORKVI.load.")
        return self._adata if adata is None else adata

    def get_anndata_manager(self, adata: Data, required: bool = False) -> Manager:
        """scvi-tools' view of `adata`."""
        return Manager(adata, self._layout)

    def deregister_manager(self, adata: Data | None = None) -> None:
        """Nothing to do: unlike scvi-tools' models, this one keeps no other data alive."""

    def _make_data_loader(
        self,
        adata: Data,
        indices: Sequence[int] | None = None,
        batch_size: int | None = None,
        shuffle: bool = False,
    ) -> Loader:
        cells = self._cells(adata)
        cells.warn_of_covariates()
        self.module.eval()
        seed = (scvi.settings.seed or 0) if shuffle else None
        return Loader(cells, cells.positions(indices), batch_size or _INFERENCE_BATCH, seed)
