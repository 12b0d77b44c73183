"""Durable agents for pydantic-ai."""

from ..extras import needing

with needing("pydantic-ai", "pydantic_ai", "httpx2", "genai_prices"):
    from .durability import ReinsDurability

__all__ = ["ReinsDurability"]
