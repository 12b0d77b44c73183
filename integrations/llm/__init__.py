"""HTTP clients for the `openai` and `anthropic` packages that put each request under a hold."""

from ..extras import needing

with needing("llm", "httpx2", "genai_prices"):
    from .clients import AsyncMeteredClient, MeteredClient
    from .offline import offline_model
    from .prices import Price

__all__ = ["AsyncMeteredClient", "MeteredClient", "Price", "offline_model"]
