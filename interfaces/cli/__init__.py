"""The command line. `command_table.py` lists every command."""

from .entry import main

__all__ = ["main"]
