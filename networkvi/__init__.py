"""Single-cell integration with an encoder wired by the Gene Ontology."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from networkvi import datasets, model, nn, parallel, pl, prior
    from networkvi.model import NETWORKVI

__all__ = ["NETWORKVI", "datasets", "model", "nn", "parallel", "pl", "prior"]
__version__ = version("networkvi")


def __getattr__(name: str) -> Any:
    # Lazy, so that `networkvi.prior` and `networkvi --help` start without torch.
    if name == "NETWORKVI":
        return import_module("networkvi.model").NETWORKVI
    if name in __all__:
        return import_module(f"networkvi.{name}")
    raise AttributeError(f"module 'networkvi' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
