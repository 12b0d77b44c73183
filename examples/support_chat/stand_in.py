"""A few rules in place of a model, so that the example needs no API key.

It answers in OpenAI's wire format, behind the real SDK and the metered client. So it is held,
priced and settled as a provider would be. It counts a token for every four characters.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from typing import Any

import httpx2
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from reins.integrations.llm import AsyncMeteredClient, Price

NAME = "stand-in"
SECONDS_PER_WORD = 0.06
GREETING = (
    "I can tell you where an order is, or ask for its refund. Try order 1041 or order 1042. "
    "I am only a stand-in for a model, and I write slowly on purpose. That gives you time to "
    "reload this page, or to kill my worker, and to see that nothing is lost or said twice."
)


def model() -> OpenAIChatModel:
    client = AsyncMeteredClient(
        transport=httpx2.MockTransport(_respond), prices={NAME: Price(input=3, output=15)}
    )
    provider = OpenAIProvider("http://stand-in.invalid/v1", "none", http_client=client)
    return OpenAIChatModel(NAME, provider=provider)


def _next_move(last: dict[str, Any]) -> tuple[str, dict[str, str] | None]:
    """What to say after this message, and which tool to call."""
    text = last["content"]
    if last["role"] == "tool":
        result = json.loads(text) if text.startswith("{") else {}
        if "item" in result:
            return "Order {number}, the {item}, is {status}.".format_map(result), None
        return result.get("error", text).partition("\n")[0], None
    if not (number := re.search(r"[0-9]{1,9}", text)):
        return GREETING, None
    arguments = json.dumps({"number": int(number[0])})
    if "refund" in text.lower():
        return "I will ask a colleague to approve that.", {"name": "refund", "arguments": arguments}
    return "Let me look.", {"name": "find_order", "arguments": arguments}


def _respond(request: httpx2.Request) -> httpx2.Response:
    headers = {"content-type": "text/event-stream"}
    return httpx2.Response(200, headers=headers, content=_events(request.content))


async def _events(body: bytes) -> AsyncIterator[bytes]:
    messages = json.loads(body)["messages"]
    text, function = _next_move(messages[-1])
    for word in re.findall(r"\S+\s*", text):
        await asyncio.sleep(SECONDS_PER_WORD)
        yield _event(choices=[{"index": 0, "delta": {"content": word}}])
    call = {"index": 0, "id": f"call_{len(messages)}", "type": "function", "function": function}
    delta, reason = ({"tool_calls": [call]}, "tool_calls") if function else ({}, "stop")
    yield _event(choices=[{"index": 0, "delta": delta, "finish_reason": reason}])
    read, written = len(body) // 4, len(text) // 4
    usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
    yield _event(choices=[], usage=usage)
    yield b"data: [DONE]\n\n"


def _event(**fields: Any) -> bytes:
    chunk = {"id": "1", "object": "chat.completion.chunk", "created": 0, "model": NAME, **fields}
    return f"data: {json.dumps(chunk)}\n\n".encode()
