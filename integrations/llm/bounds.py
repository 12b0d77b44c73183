"""How many tokens a request's body allows, in each wire format.

Only what is known to be text counts as bounded, so that a new kind of part or tool errs dear.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

from reins import CallRefusedError

Json = dict[str, Any]


class Format(Enum):
    """Each value is how its path ends."""

    CHAT = "/chat/completions"
    RESPONSES = "/responses"
    EMBEDDINGS = "/embeddings"
    MESSAGES = "/messages"


_LLAMA_CAP = "n_predict"  # It wins on llama.cpp's server, and others ignore it.
_CAP_FIELDS = {
    Format.CHAT: ("max_tokens", "max_completion_tokens", _LLAMA_CAP),
    Format.RESPONSES: ("max_output_tokens",),
    Format.EMBEDDINGS: (),
    Format.MESSAGES: ("max_tokens",),
}
_OPENAI_MODEL = re.compile(r"(.*/)?(ft:)?(gpt-(?!oss)|chatgpt|codex|o\d)", re.IGNORECASE)
_OPENAI_HOSTS = (".openai.com", ".azure.com")
_SEARCHING_MODEL = re.compile(r"-search-(preview|api)|deep-research|:online$|(^|/)sonar")

_TEXT_PARTS = frozenset({
    "apply_patch_call", "apply_patch_call_output", "custom_tool_call", "custom_tool_call_output",
    "function_call", "function_call_output", "input_text", "local_shell_call",
    "local_shell_call_output", "message", "output_text", "reasoning_text", "redacted_thinking",
    "refusal", "search_result", "shell_call", "shell_call_output", "text", "thinking",
    "tool_result", "tool_use",
})  # fmt: skip
_STORED_INPUT_FIELDS = ("previous_response_id", "conversation", "prompt", "thread")
_STORED_CACHE_FIELDS = ("cached_content", "cachedContent")
_INLINE_DATA = re.compile(rb"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{256,}")

_PLAIN_TOOLS = (None, "function", "custom", "namespace")
_BUILT_IN_CLIENT_TOOLS = re.compile(
    r"apply_patch|local_shell|computer(_use_preview)?|(bash|computer|memory|text_editor)_\d+"
)
_PROVIDER_WORK_FIELDS = (
    "web_search_options", "search_parameters", "plugins", "mcp_servers", "container",
    "fallbacks", "models",
)  # fmt: skip
_SCHEMA_FIELDS = ("output_config", "output_format", "response_format")
_HIDDEN_PROMPT_TOKENS = 1_000  # Anthropic explains tools and schemas to the model in up to 800.


@dataclass(frozen=True, slots=True)
class Bounds:
    text_tokens: int
    output_tokens: int
    unbounded_input: str | None
    """What brings in input that the body's length does not bound."""
    provider_work: str | None
    """What has the provider do work that nothing bounds."""
    has_long_cache: bool
    has_audio_output: bool


def complete(wire: Format, body: Json, host: str, max_output_tokens: int) -> Json:
    """The fields to add, so that the output is capped and its usage reported."""
    added: Json = {}
    fields = [field for field in _CAP_FIELDS[wire] if field != _LLAMA_CAP]
    if fields and all(body.get(field) is None for field in fields):
        # OpenAI's newer models refuse the old name, and many other servers ignore the new one.
        is_openai = host.endswith(_OPENAI_HOSTS) or _OPENAI_MODEL.match(body["model"])
        name = "max_completion_tokens" if wire is Format.CHAT and is_openai else fields[0]
        added[name] = _count(body, _LLAMA_CAP, 1) or max_output_tokens
    if wire is Format.CHAT and body.get("stream"):
        options = _object(body.get("stream_options"))
        if options.get("include_usage") is not True:
            added["stream_options"] = options | {"include_usage": True}
    return added


def bounds(wire: Format, body: Json, content: bytes) -> Bounds:
    parts = list(_parts([body.get("system"), body.get("messages"), body.get("input")]))
    tools = list(_tools([body, *parts]))
    unbounded = next(_unbounded_input(body, parts, tools), None)
    text_tokens = len(_INLINE_DATA.sub(b"", content) if unbounded else content)
    is_anthropic = wire is Format.MESSAGES or "claude" in body["model"].lower()
    if is_anthropic and (tools or any(field in body for field in _SCHEMA_FIELDS)):
        text_tokens += _HIDDEN_PROMPT_TOKENS
    return Bounds(
        text_tokens,
        _output_tokens(wire, body),
        unbounded,
        next(_provider_work(body, tools), None),
        has_long_cache=b'"1h"' in content or has_12_hour_cache(body),
        has_audio_output=bool(body.get("audio")) or "audio" in _list(body.get("modalities")),
    )


def has_12_hour_cache(body: Json) -> bool:
    return _object(body.get("prompt_cache_options")).get("ttl") == "12h"


def _output_tokens(wire: Format, body: Json) -> int:
    least = 0 if wire is Format.MESSAGES else 1  # Some other servers take 0 for no cap.
    cap = max((_count(body, field, least) for field in _CAP_FIELDS[wire]), default=0)
    if prediction := body.get("prediction"):  # What is rejected of it is billed as output.
        cap += len(json.dumps(prediction))
    return cap * max(1, _count(body, "n", 1), _count(body, "best_of", 1))


def _count(body: Json, field: str, least: int) -> int:
    if (value := body.get(field)) is None:
        return 0
    if type(value) is not int or value < least:
        raise CallRefusedError(
            f"{field} must be a whole number of at least {least} to bound the cost, "
            f"not {value!r:.40}."
        )
    return value


def _parts(pending: list[Any]) -> Iterator[Json]:
    """Messages and what they hold, but not a tool call's arguments, which may be any JSON."""
    while pending:
        if isinstance(each := pending.pop(), list):
            pending += each
        elif isinstance(each, dict):
            yield each
            pending += each.get("content"), each.get("output")


def _tools(holders: list[Json]) -> Iterator[Json]:
    """A part can add tools in the middle of a conversation, and a namespace has its own."""
    while holders:
        holder = holders.pop()
        tools = [*_list(holder.get("tools")), _object(holder.get("tool")).get("definition")]
        for tool in tools:
            if isinstance(tool, dict):
                yield tool
                holders.append(tool)


def _unbounded_input(body: Json, parts: list[Json], tools: list[Json]) -> Iterator[str]:
    yield from (field for field in _STORED_INPUT_FIELDS if body.get(field))
    extra = _object(body.get("extra_body"))  # Gemini and its gateways each have their own place.
    for holder in (body, extra, _object(body.get("google")), _object(extra.get("google"))):
        yield from (field for field in _STORED_CACHE_FIELDS if holder.get(field))
    for part in parts:
        if not _is_text(part):
            yield f"a part of the type {part.get('type')!r:.40}"
    for tool in tools:
        if tool.get("type") not in _PLAIN_TOOLS and _runs_here(tool):
            yield f"the provider's description of the tool {tool['type']!r:.40}"


def _is_text(part: Json) -> bool:
    match part.get("type"):
        case None:  # A message, a shell's output, or else a reference to something stored.
            return ("role" in part or "stdout" in part) and not part.get("audio")
        case "reasoning" | "compaction":
            return bool(part.get("encrypted_content") or part.get("content"))
        case "document":
            return _object(part.get("source")).get("type") == "text"
        case kind:
            return isinstance(kind, str) and kind in _TEXT_PARTS


def _provider_work(body: Json, tools: list[Json]) -> Iterator[str]:
    for tool in tools:
        if not _runs_here(tool):
            yield f"the tool {tool.get('type', next(iter(tool)))!r:.40}"
    yield from (field for field in _PROVIDER_WORK_FIELDS if body.get(field) not in (None, []))
    if body.get("compaction") is None and "compact" in str(body.get("context_management")):
        yield "compaction"
    if _object(body.get("multi_agent")).get("enabled"):
        yield "the agents that it runs"
    if _object(body.get("reasoning")).get("mode") == "pro":
        yield "the reasoning mode 'pro'"
    if _SEARCHING_MODEL.search(body["model"]):
        yield "the model's own web search"


def _runs_here(tool: Json) -> bool:
    match kind := tool.get("type"):
        case None:  # Gemini's own tools have a key in place of a name: {"googleSearch": {}}.
            return "function" in tool or {*map(type, tool.values())} != {dict}
        case "shell":
            return _object(tool.get("environment")).get("type") in (None, "local")
        case "tool_search":
            return tool.get("execution") == "client"
        case _:
            return kind in _PLAIN_TOOLS or bool(_BUILT_IN_CLIENT_TOOLS.fullmatch(str(kind)))


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
