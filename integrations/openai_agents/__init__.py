"""Durable agents for the OpenAI Agents SDK. It needs the extra `reins[openai-agents]`."""

from .runner import ReinsRunner

__all__ = ["ReinsRunner"]
