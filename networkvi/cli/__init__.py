"""The `networkvi` command."""

from networkvi.cli._main import main

__all__ = ["main"]
