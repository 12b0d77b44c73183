"""A stand-in for a provider, so that a limit can be tried with no key and no network."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import httpx2

from .bounds import Format, Json

_BYTES_PER_TOKEN = 4


def offline_model(
    script: Callable[[dict[str, Any]], str | Sequence[tuple[str, dict[str, Any]]]],
) -> httpx2.MockTransport:
    """A `transport` for a metered client, which answers chat completions, streamed or not.

    `script` gets a request's body, and gives the answer, or the tools to call and their arguments.
    """

    def respond(request: httpx2.Request) -> httpx2.Response:
        if not request.url.path.endswith(Format.CHAT.value):
            error = {"message": "offline_model answers only chat completions."}
            return httpx2.Response(404, json={"error": error})
        body = json.loads(request.content)
        said = script(body)
        head = {"id": "offline", "created": 1, "model": body["model"]}
        message, usage = _message(said, len(body["messages"])), _usage(body, said)
        ending = {"index": 0, "finish_reason": "stop" if isinstance(said, str) else "tool_calls"}
        if not body.get("stream"):
            whole = {"object": "chat.completion", "choices": [ending | {"message": message}]}
            return httpx2.Response(200, json=head | whole | {"usage": usage})
        chunks: list[Json] = [{"choices": [{"index": 0, "delta": d}]} for d in _deltas(message)]
        chunks += {"choices": [ending | {"delta": {}}]}, {"choices": [], "usage": usage}
        data = [json.dumps(head | {"object": "chat.completion.chunk"} | each) for each in chunks]
        text = "".join(f"data: {each}\n\n" for each in [*data, "[DONE]"])
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=text)

    return httpx2.MockTransport(respond)


def _message(said: str | Sequence[tuple[str, Json]], turn: int) -> Json:
    if isinstance(said, str):
        return {"role": "assistant", "content": said}
    calls = [
        {
            "id": f"call_{turn}_{number}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for number, (name, arguments) in enumerate(said)
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def _deltas(message: Json) -> Iterator[Json]:
    yield {"role": "assistant"}
    for word in re.findall(r"\S+\s*|\s+", message["content"] or ""):
        yield {"content": word}
    for index, call in enumerate(message.get("tool_calls", ())):
        yield {"tool_calls": [call | {"index": index}]}


def _usage(body: Json, said: object) -> Json:
    read, written = (
        len(json.dumps(each, ensure_ascii=False)) // _BYTES_PER_TOKEN
        for each in (body["messages"], said)
    )
    written = min(written, body.get("max_completion_tokens") or body.get("max_tokens") or written)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
