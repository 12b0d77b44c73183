"""Durable agents for the OpenAI Agents SDK."""

from ..extras import needing

with needing("openai-agents", "agents", "openai", "httpx2", "genai_prices"):
    from .runner import ReinsRunner

__all__ = ["ReinsRunner"]
