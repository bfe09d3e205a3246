"""The choices that shape a VAE, as plain values that can be saved."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

_CHOICES = {
    "gene_likelihood": ("nb", "zinb", "poisson"),
    "mixing": ("auto", "mean", "product", "gate", "weighted"),
    "alignment": ("jeffreys", "mmd", None),
}
_ENCODERS = ("go", "genes", "dense")

COVARIATE_PACE = 3.0
"""Scales the embeddings of covariates, so that they take up a batch effect before the latent space does."""


@dataclass(frozen=True)
class Architecture:
    """See :class:`networkvi.NETWORKVI` for the meaning of each field."""

    encoder: Mapping[str, str]
    n_latent: int
    n_hidden: int
    n_programs: int
    gene_units: int
    term_units: int
    dropout_rate: float
    gene_likelihood: str
    mixing: str
    alignment: str | None
    encode_covariates: bool
    covariate_attention: bool
    hierarchy: bool
    narrow_peaks: bool = True
    """Whether the peaks' decoder is narrower than the others. Only a migrated model's is not."""
    depth_free: bool = True
    """Whether genes read proteins and peaks free of depth. Only a migrated model's do not."""

    @property
    def arguments(self) -> dict[str, Any]:
        """The fields that are arguments of the model."""
        return {
            name: value for name, value in vars(self).items() if name not in ("narrow_peaks", "depth_free")
        }

    def __post_init__(self) -> None:
        for name in ("n_latent", "n_hidden", "n_programs", "gene_units", "term_units"):
            if not isinstance(value := getattr(self, name), Integral) or int(value) < 1:
                raise ValueError(f"{name} is {value!r}: pass a whole number of at least 1.")
        if not 0 <= self.dropout_rate < 1:
            raise ValueError(f"dropout_rate is {self.dropout_rate!r}: pass a share from 0 to below 1.")
        chosen = [(name, getattr(self, name), valid) for name, valid in _CHOICES.items()]
        for name, value, valid in chosen + [("encoder", kind, _ENCODERS) for kind in self.encoder.values()]:
            if value not in valid:
                raise ValueError(f"{name} is {value!r}: pass one of {', '.join(map(repr, valid))}.")
