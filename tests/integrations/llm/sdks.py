"""One way to ask a question through each SDK, format and manner."""

import ssl
from dataclasses import dataclass

import anthropic
import openai
import pytest

from reins.integrations.llm import AsyncMeteredClient, MeteredClient

QUESTION = [{"role": "user", "content": "Say hello. " * 20}]
NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading certificates would take most of a test.

one_database = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


@dataclass(frozen=True)
class Way:
    format: str
    is_streamed: bool = False
    is_async: bool = False

    def __str__(self):
        return self.format + "-streamed" * self.is_streamed + "-async" * self.is_async

    @property
    def model(self):
        models = {"messages": "claude-haiku-4-5", "embeddings": "text-embedding-3-small"}
        return models.get(self.format, "gpt-4o-mini")

    def sdk(self, provider, max_retries=0, timeout=30, **metering):
        client = (AsyncMeteredClient if self.is_async else MeteredClient)(verify=NO_TLS, **metering)
        if self.format == "messages":
            kind = anthropic.AsyncAnthropic if self.is_async else anthropic.Anthropic
            url = provider.anthropic_url
        else:
            kind, url = openai.AsyncOpenAI if self.is_async else openai.OpenAI, provider.openai_url
        return kind(
            base_url=url, api_key="-", http_client=client, max_retries=max_retries, timeout=timeout
        )

    def create(self, sdk, **fields):
        fields = {"model": self.model} | ({"stream": True} if self.is_streamed else {}) | fields
        match self.format:
            case "chat":
                return sdk.chat.completions.create(**{"messages": QUESTION} | fields)
            case "messages":
                return sdk.messages.create(**{"messages": QUESTION, "max_tokens": 500} | fields)
            case _:
                return getattr(sdk, self.format).create(**{"input": "Say hello. " * 20} | fields)

    def handler(self, sdk, **fields):
        """It declares no `ctx`, and reads a stream to its end."""

        def ask():
            answer = self.create(sdk, **fields)
            return {"events": len(list(answer)) if self.is_streamed else 0}

        async def ask_async():
            answer = await self.create(sdk, **fields)
            return {"events": len([each async for each in answer]) if self.is_streamed else 0}

        return ask_async if self.is_async else ask


WAYS = [
    Way(wire, is_streamed, is_async)
    for wire in ("chat", "responses", "embeddings", "messages")
    for is_streamed in (False, True)
    for is_async in (False, True)
    if not (is_streamed and wire == "embeddings")
]


def workflow_of(app, handler, limit=1_000_000, name="ask", max_attempts=1, **options):
    step = app.step(name=name, max_attempts=max_attempts, backoff=[0], **options)(handler)
    return app.workflow(name).max_cost_units(limit).then(step)


def holds(app, run_id):
    return [(each.cost_units, each.estimated) for each in app.charges(run_id=run_id, kind="hold")]


def held(app, run_id):
    return [event.cost_units for event in app.history(run_id) if event.type == "HoldPlaced"]
