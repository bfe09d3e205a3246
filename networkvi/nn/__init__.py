"""Torch layers wired by biology. They take index arrays, never files or AnnData."""

from networkvi.nn._gene_layers import GeneLayers
from networkvi.nn._go_layers import GOLayers
from networkvi.nn._scalar_op import ScalarOp

__all__ = ["GOLayers", "GeneLayers", "ScalarOp"]
