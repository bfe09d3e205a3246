"""Explanations."""

from networkvi.model._encoding import EncodingMixin


class ExplainingMixin(EncodingMixin):
    """Which processes differ, what the model uses, and what if."""
