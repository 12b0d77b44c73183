"""Durable agents for pydantic-ai. It needs the extra `reins[pydantic-ai]`."""

from .durability import ReinsDurability

__all__ = ["ReinsDurability"]
