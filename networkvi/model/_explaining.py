"""Explanations."""

from networkvi.model._explain_terms import TermsMixin


class ExplainingMixin(TermsMixin):
    """Which processes differ, what the model uses, and what if."""
