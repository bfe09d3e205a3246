"""The model."""

from networkvi.model._core import parts_of
from networkvi.model._networkvi import NETWORKVI
from networkvi.prior import Wirings

__all__ = ["NETWORKVI", "Wirings"]
