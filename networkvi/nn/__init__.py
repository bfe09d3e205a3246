"""Torch layers wired by biology. They take index arrays, never files or AnnData."""

from networkvi.nn import _likelihoods as likelihoods
from networkvi.nn._backend import at_least_float32
from networkvi.nn._covariates import CategoryTable, CovariateAttention, CovariateTokens
from networkvi.nn._gene_layers import GeneLayers
from networkvi.nn._go_layers import GOLayers
from networkvi.nn._scalar_op import ScalarOp
from networkvi.nn._sparse_rows import FreeUnits, SparseRows, project
from networkvi.nn._staining import staining
from networkvi.nn._threads import adjust_threads, sharing_cores

__all__ = ["GOLayers", "GeneLayers", "ScalarOp"]
