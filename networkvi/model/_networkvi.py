"""The model: its constructor, and its topics."""

import warnings
from collections.abc import Mapping
from typing import Any, Literal

from networkvi import explain
from networkvi.data import Data, Stamp, registration_of
from networkvi.infer import Fitted, joined, start_at_components
from networkvi.model._attribution import AttributionMixin
from networkvi.model._decoding import DecodingMixin
from networkvi.model._integration import IntegrationMixin
from networkvi.model._perturbation import PerturbationMixin
from networkvi.model._query import QueryMixin
from networkvi.model._scvi_tools import ScviToolsMixin
from networkvi.model._setup import SetupMixin
from networkvi.model._storage import StorageMixin
from networkvi.model._terms import TermsMixin
from networkvi.model._tools import ToolsMixin
from networkvi.model._training import TrainingMixin
from networkvi.module import Architecture
from networkvi.prior import Prior, Wiring, by_modality, wire_all


class NETWORKVI(
    SetupMixin,
    TrainingMixin,
    StorageMixin,
    DecodingMixin,
    QueryMixin,
    IntegrationMixin,
    TermsMixin,
    ToolsMixin,
    AttributionMixin,
    PerturbationMixin,
    ScviToolsMixin,
):
    """A VAE for RNA, protein and ATAC whose encoders run through genes and ontology terms.

    The encoders follow NetworkVI (Arnoldt et al. 2025), and the decoders scVI (Lopez et al. 2018), totalVI
    (Gayoso et al. 2021) and MultiVI (Ashuach et al. 2023).

    Parameters
    ----------
    adata
        Data that went through :meth:`setup_anndata` or :meth:`setup_mudata`. Modalities of different cells
        are matched here, through their linked genes; a `ValueError` says if they cannot be aligned.
    prior
        A :class:`~networkvi.prior.Prior`, `"hallmark"` or `"reactome"`; or one for each modality.
        By default, the biological processes of the bundled Gene Ontology, for the features' organism.
    gene_table
        Coordinates and further names of genes, as :func:`~networkvi.prior.read_genes` takes them. For human
        data the default is hg38.
    feature_genes
        Genes for the features that should not be matched by name or position: `{feature: gene or genes or
        None}`, a 10x peak annotation, or either of these for each modality.
    interactions
        Gene-gene edges as :func:`~networkvi.prior.wire` takes them, or such edges for each modality.
    encoder
        `"go"`; or, with no terms, `"genes"` or `"dense"`; or one of these for each modality.
    hierarchy
        Let a term read its child terms, through a leaky ReLU, and only those genes that no child has. By
        default each term is a linear unit of all the genes under it, which is quicker and finds more.
    n_latent, n_hidden
        The size of the latent space, and of the hidden layer on each side of it. The peaks'
        decoder is narrower.
    n_programs
        Free units in each modality, for the features that terms miss or would merge.
    gene_units, term_units
        Units of each gene and term. The first carries the meaning; the others are free. Only a term's free
        units read a gene's, so several gene units give terms at least two.
    dropout_rate
        Dropout in the encoders' hidden layer.
    gene_likelihood
        `"nb"`, `"zinb"` or `"poisson"`.
    mixing
        How a cell's modalities are joined: their `"mean"`, a `"product"` of experts, a `"gate"` learned for
        each cell, or one learned weight for each modality (`"weighted"`). `"auto"` takes the mean of RNA and
        proteins, and gives peaks the weight of their precision.
    alignment
        The penalty that keeps modalities together: `"jeffreys"`, `"mmd"` or `None`.
    encode_covariates
        Give the batch and covariates to the encoders too. Term activities never see them.
    covariate_attention
        Let each term attend to the batch and covariates, and remove what they explain before the read-out.

    Examples
    --------
    >>> nvi.NETWORKVI.setup_anndata(adata)
    >>> model = nvi.NETWORKVI(adata)
    >>> model.train(2, enable_progress_bar=False)
    >>> terms = model.get_term_activity()
    """

    def __init__(
        self,
        adata: Data,
        *,
        prior: Prior | str | Mapping[str, Prior | str | Wiring] | None = None,
        gene_table: Any = None,
        feature_genes: Any = None,
        interactions: Any = None,
        encoder: str | Mapping[str, str] = "go",
        hierarchy: bool = False,
        n_latent: int = 20,
        n_hidden: int = 128,
        n_programs: int = 32,
        gene_units: int = 1,
        term_units: int = 1,
        dropout_rate: float = 0.1,
        gene_likelihood: Literal["nb", "zinb", "poisson"] = "nb",
        mixing: Literal["auto", "mean", "product", "gate", "weighted"] = "auto",
        alignment: Literal["jeffreys", "mmd"] | None = "jeffreys",
        encode_covariates: bool = True,
        covariate_attention: bool = False,
    ) -> None:
        registration = registration_of(adata)
        var = registration.var
        architecture = Architecture(
            encoder=dict.fromkeys(var, "go") | by_modality(encoder, var, "encoder"),
            hierarchy=hierarchy,
            n_latent=n_latent,
            n_hidden=n_hidden,
            n_programs=n_programs,
            gene_units=gene_units,
            term_units=2 if term_units == 1 and gene_units != 1 else term_units,
            dropout_rate=dropout_rate,
            gene_likelihood=gene_likelihood,
            mixing=mixing,
            alignment=alignment,
            encode_covariates=encode_covariates,
            covariate_attention=covariate_attention,
        )
        wirings = wire_all(var, architecture.encoder, prior, gene_table, feature_genes, interactions)
        if covariate_attention and not any(
            kind == "go" and len(wirings[name].term_ids) for name, kind in architecture.encoder.items()
        ):
            warnings.warn(
                "covariate_attention has no effect: it acts on terms, and no encoder has any. Pass "
                "encoder='go', or leave it out.",
                stacklevel=3,
            )
        module = self._module_cls(wirings, architecture, registration.layout.covariates).eval()
        fitted = Fitted(module, registration.layout, wirings)
        self._hold(fitted, adata)
        self._measured = Stamp.of(adata), registration.measured
        cells = self._cells(None)
        self._fitted = explain.with_all_genes(fitted, cells, prior, gene_table)
        self._fitted.calibrate(cells, registration.measured)
        self._fitted = joined(self._fitted, cells, registration.measured)
        start_at_components(module, cells, registration.measured)
