"""Example data, and the priors that go with them.

:func:`ifnb` ships with the package. Every other loader reads from `folder`, or else from the folder that the
environment variable `NETWORKVI_DATA` names. Without either, it downloads from the public home into the user's
cache folder. The addresses are checked against their owners' or users' code, but have not been tried.
"""

from networkvi.datasets._cells import ifnb, mouse_cortex_multiome, pbmc_cite_seq
from networkvi.datasets._priors import gm12878_tads, mouse_genes, mouse_go, reactome

__all__ = [
    "gm12878_tads",
    "ifnb",
    "mouse_cortex_multiome",
    "mouse_genes",
    "mouse_go",
    "pbmc_cite_seq",
    "reactome",
]
