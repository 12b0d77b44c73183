"""Whatever a provider answers, or a caller asks of it, no hold and no charge is too low."""

import json
from types import SimpleNamespace

import httpx2
import pytest
from integrations.llm.conftest import post  # noqa: F401 (a fixture)

from reins import CallRefusedError
from reins.integrations.llm import Price
from support import wire_formats
from support.provider import Reply

from .mutations import ODD_JSON, as_json, garbled, places, replaced, reshaped

CALLS = {
    "completions": ("/v1/chat/completions", "gpt-4o"),
    "responses": ("/v1/responses", "gpt-4o"),
    "embeddings": ("/v1/embeddings", "text-embedding-3-large"),
    "messages": ("/v1/messages", "claude-haiku-4-5"),
}
NO_COUNTS = [odd for odd in ODD_JSON if odd and odd != 1] + [True, -0.5]
"""What cannot pass for a smaller count, or for a part that a server leaves out."""


class Estimated(Exception):
    pass


def sample(wire, *, is_streamed):
    """The events of a stream, or else the whole reply alone."""
    body = {"model": CALLS[wire][1], "stream_options": {"include_usage": True}}
    request = SimpleNamespace(number=1, body=body, input_tokens=900, output_tokens=400)
    reply = Reply("Hello there", cache_read_tokens=100, cache_write_tokens=300)
    whole = [wire_formats.WHOLE[wire](request, reply)]
    parts = [*wire_formats.STREAMED[wire](request, reply)] if is_streamed else whole
    for path in [path for path in places(parts) if path[-1:] == ("usage",)]:
        parts = replaced(parts, path, lambda usage: usage and usage | fees(wire))
    if wire == "responses":
        last = (len(parts) - 1, *["response"] * is_streamed, "output")
        parts = replaced(parts, last, lambda output: [*output, {"type": "web_search_call"}])
    return parts


def fees(wire):
    long_cache = {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200}
    more = {"cache_creation": long_cache, "server_tool_use": {"web_search_requests": 1}}
    return more if wire == "messages" else {}


def sent(parts, *, is_streamed):
    texts = [part if part == "[DONE]" else json.dumps(part) for part in parts]
    return "".join(f"data: {text}\n\n" if is_streamed else text for text in texts).encode()


def spoiled(chance, parts, *, is_streamed):
    """The bytes of a reply, and whether the change is one that a reader can see."""
    at, draw = chance.randrange(len(parts)), chance.random()
    sound = sent(parts, is_streamed=is_streamed)
    if draw < 0.1:
        return garbled(chance, sound), False
    if draw < 0.2:
        return sent(
            replaced(parts, (at,), lambda part: reshaped(chance, part)), is_streamed=is_streamed
        ), False
    if draw < 0.3:
        return sound[: chance.randrange(len(sound))], True
    if draw < 0.4 and is_streamed:
        parts = [*parts[:at], *parts[at : at + 1] * chance.choice((0, 2)), *parts[at + 1 :]]
        return sent(parts, is_streamed=True), True
    path = chance.choice([path for path in places(parts) if "usage" in path])
    is_total = path[-1] in ("prompt_tokens", "completion_tokens", "output_tokens", "total_tokens")
    odd = chance.choice([*NO_COUNTS, *[0, None] * 4 * is_total])
    parts = replaced(parts, path, lambda old: -1 if type(old) is type(odd) is dict else odd)
    return sent(parts, is_streamed=is_streamed), True


@pytest.mark.parametrize("is_streamed", [False, True], ids=["whole", "streamed"])
def test_replies(fuzz, post, is_streamed):  # noqa: F811
    def charge(wire, content, length=1 << 16):
        path, model = CALLS[wire]
        body = {"model": model, "stream": is_streamed, "stream_options": {"include_usage": True}}
        pieces = (content[start : start + length] for start in range(0, len(content), length))
        kind = "text/event-stream" if is_streamed else "application/json"
        seen = post(
            path, body, httpx2.Response(200, content=pieces, headers={"content-type": kind})
        )
        assert seen.response.content == content
        if seen.spent.estimated:
            assert seen.spent.cost_units == seen.held
            raise Estimated(wire)
        return seen.spent.cost_units

    wires = [*(wire_formats.STREAMED if is_streamed else wire_formats.WHOLE)]
    samples = {wire: sample(wire, is_streamed=is_streamed) for wire in wires}
    true = {wire: charge(wire, sent(samples[wire], is_streamed=is_streamed)) for wire in wires}

    def make(chance):
        wire = chance.choice(wires)
        content, is_visible = spoiled(chance, samples[wire], is_streamed=is_streamed)
        return wire, true[wire] if is_visible else 1, chance.choice((50, 1 << 16)), content

    def read(given):
        wire, least, length, content = given
        assert charge(wire, content, length) >= least, content[content.rfind(b'"usage') :]

    fuzz(150, make, read, Estimated)


def test_requests(fuzz, post):  # noqa: F811
    text = {"role": "user", "content": [{"type": "text", "text": "Hello"}]}
    common = {"model": "own", "stream": True, "tools": [{"type": "function", "name": "f"}]}
    bodies = {
        "completions": {"messages": [text], "max_tokens": 50, "n": 2, "prediction": {"a": "b"}},
        "responses": {"input": [text], "context_management": [{"type": "clear"}]},
        "embeddings": {"input": ["Hello"]},
        "messages": {"messages": [text], "system": "Be brief.", "max_tokens": 50},
    }

    def make(chance):
        wire = chance.choice([*bodies])
        return wire, as_json(chance, common | bodies[wire])

    def read(given):
        wire, content = given
        seen = post(CALLS[wire][0], content, prices={"own": Price(1, 1)}, max_input_tokens=10**6)
        most = len(seen.sent.content)
        if wire != "embeddings":
            body = json.loads(seen.sent.content)
            cap = body["max_output_tokens" if wire == "responses" else "max_tokens"]
            most += cap * (body.get("n") or 1)
        assert seen.held >= most

    fuzz(200, make, read, CallRefusedError)
