"""A stand-in for a model's provider, so that the examples need no key and no network.

It answers chat completions that are not streamed. To use a real provider, give the metered client
no `transport`, and the SDK a key.
"""

import json
from collections.abc import Callable
from typing import Any

import httpx2

Json = dict[str, Any]
ToolCalls = list[tuple[str, Json]]


def offline_model(script: Callable[[Json], str | ToolCalls]) -> httpx2.MockTransport:
    """`script` gets a request's body, and gives an answer, or the tools to call."""

    def respond(request: httpx2.Request) -> httpx2.Response:
        body = json.loads(request.content)
        said = script(body)
        message: Json = {"role": "assistant", "content": said}
        if not isinstance(said, str):
            message["content"] = None
            message["tool_calls"] = [
                {
                    "id": f"call_{len(body['messages'])}_{number}",
                    "type": "function",
                    "function": {"name": name, "arguments": json.dumps(arguments)},
                }
                for number, (name, arguments) in enumerate(said)
            ]
        ending = "stop" if isinstance(said, str) else "tool_calls"
        read, written = len(json.dumps(body["messages"])) // 4, len(json.dumps(said)) // 4
        completion = {
            "id": "offline",
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": ending}],
            "usage": {
                "prompt_tokens": read,
                "completion_tokens": written,
                "total_tokens": read + written,
            },
        }
        return httpx2.Response(200, json=completion)

    return httpx2.MockTransport(respond)
