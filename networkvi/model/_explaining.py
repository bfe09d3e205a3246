"""Explanations."""

from networkvi.model._explain_latent import LatentMixin
from networkvi.model._explain_perturbation import PerturbationMixin
from networkvi.model._explain_terms import TermsMixin


class ExplainingMixin(TermsMixin, LatentMixin, PerturbationMixin):
    """Which processes differ, what the model uses, and what if."""
