"""The command line. `commands.py` lists every command."""

from .entry import main

__all__ = ["main"]
