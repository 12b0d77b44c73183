"""Helpers for testing workflows and handlers, on the real engine and in milliseconds."""

from .contexts import make_context
from .sandbox import Sandbox

__all__ = ["Sandbox", "make_context"]
