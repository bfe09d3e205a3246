"""The model."""

from networkvi.model._networkvi import NETWORKVI
from networkvi.model._wirings import Wirings

__all__ = ["NETWORKVI", "Wirings"]
