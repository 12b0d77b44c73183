"""The usage that a reply reports. What cannot be trusted is as good as missing."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any

from genai_prices import Usage, data_snapshot
from genai_prices.types import Provider

from .bounds import Format, Json

_EXTRACTORS = {
    Format.CHAT: ("openai", "chat"),
    Format.RESPONSES: ("openai", "responses"),
    Format.EMBEDDINGS: ("openai", "embeddings"),
    Format.MESSAGES: ("anthropic", "default"),
}
_FEES = {"web_search_call": "web_searches", "file_search_call": "storage_searches"}
_COUNTS = ("_tokens", "_requests")
_GROUPS = ("_tokens_details", "cache_creation", "server_tool_use")
_MOST_TOKENS = 10**11

# Counts of the cache that the list does not read: a gateway's for Claude, and OpenAI's long writes.
_CACHE_READS = ("cache_read_input_tokens",)
_CACHE_WRITES = (
    "cache_creation_input_tokens",
    "prompt_tokens_details.cache_creation_input_tokens",
    "prompt_tokens_details.cache_creation_tokens",
)
_LONG_CACHE_WRITES = (
    "cache_creation.ephemeral_1h_input_tokens",
    "prompt_tokens_details.cache_creation_token_details.ephemeral_1h_input_tokens",
    "input_tokens_details.cache_write_tokens_details.ttl_12h_tokens",
)


def parsed(content: bytes) -> Json:
    """Empty unless it is a JSON object."""
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def usage_of(wire: Format, reply: Json, host: Provider | None) -> Usage:
    """Raises `ValueError` if there is none to go by."""
    if not isinstance(reported := reply.get("usage"), dict):
        raise ValueError("The reply has no usage.")
    _check_counts(reported)
    usage = _extracted(wire, reported, host)
    if wire in (Format.CHAT, Format.RESPONSES):
        _add_unread_cache(usage, reported)
    for iteration in _listed(reported.get("iterations")):
        if iteration.get("type") == "compaction":  # The totals leave it out.
            _check_counts(iteration)
            usage += _extracted(wire, iteration, host)
        elif iteration.get("type") != "message":
            raise ValueError("Another model did some of the work.")
    _square_with_the_rest(wire, usage, reply)
    output = _listed(reply.get("output")) if wire is Format.RESPONSES else []
    calls = Counter(str(item.get("type")) for item in output)
    for call, fee in _FEES.items():
        if calls[call]:
            setattr(usage, fee, calls[call])
    return usage


def _extracted(wire: Format, reported: Json, host: Provider | None) -> Usage:
    """A host may have fields of its own, such as for its cache."""
    maker, flavor = _EXTRACTORS[wire]
    if host and wire is not Format.MESSAGES and host.id != "anthropic":
        with suppress(ValueError):
            return host.extract_usage({"usage": reported}, api_flavor=flavor)[1]
    provider = data_snapshot.get_snapshot().find_provider(None, maker, None)
    return provider.extract_usage({"usage": reported}, api_flavor=flavor)[1]


def _add_unread_cache(usage: Usage, reported: Json) -> None:
    """They are part of the input's count, unless they do not fit in it or the total has them."""
    known = Counter({name: int(count) for name, count in vars(usage).items() if count})
    read = 0 if known["cache_read_tokens"] else _count_at(reported, _CACHE_READS)
    written = 0 if known["cache_write_tokens"] else _count_at(reported, _CACHE_WRITES)
    if read or written:
        given = known["input_tokens"]
        hidden = (reported.get("total_tokens") or 0) - given - known["output_tokens"]
        usage.cache_read_tokens = all_read = read or known["cache_read_tokens"]
        usage.cache_write_tokens = all_written = written or known["cache_write_tokens"]
        if all_read + all_written > given or hidden >= read + written:
            usage.input_tokens = given + read + written
    if long := _count_at(reported, _LONG_CACHE_WRITES):
        usage.cache_write_1h_tokens = long


def _count_at(reported: Json, paths: tuple[str, ...]) -> int:
    """The first of these counts that is there, or 0."""
    for path in paths:
        value: Any = reported
        for name in path.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        if value and not _is_count(value):
            raise ValueError(f"{path!r} is no count.")
        if value:
            return int(value)
    return 0


def _square_with_the_rest(wire: Format, usage: Usage, reply: Json) -> None:
    """Add what only the total has, and refuse a count that the reply itself shows to be short."""
    given, made = int(usage.input_tokens), int(usage.output_tokens)
    if not given:
        raise ValueError("Every request has input. Servers that do not count report zeros.")
    hidden = max(int(reply["usage"].get("total_tokens") or 0) - given - made, 0)
    if hidden and wire is Format.EMBEDDINGS:
        usage.input_tokens = given + hidden
    elif hidden:  # Some count reasoning in the total alone, and it is the dearer guess.
        usage.output_tokens = made = made + hidden
    if made < usage.reported_value("output_reasoning_tokens") or (not made and _has_output(reply)):
        raise ValueError("The reply has more output than it counts.")


def _has_output(reply: Json) -> bool:
    messages = _listed([choice.get("message") for choice in _listed(reply.get("choices"))])
    said = (part for message in messages for name, part in message.items() if name != "role")
    return any((*said, reply.get("output"), reply.get("content")))


def _check_counts(reported: Json) -> None:
    """The price list passes over a part of the wrong type, which may be the dear one."""
    for name, part in reported.items():
        if part and name.endswith(_GROUPS) and not isinstance(part, dict):
            raise ValueError(f"{name!r:.40} holds no counts.")
    for counts in (reported, *(each for each in reported.values() if isinstance(each, dict))):
        for name, count in counts.items():
            if name.endswith(_COUNTS) and count is not None and not _is_count(count):
                raise ValueError(f"{name!r:.40} is no count.")


def _is_count(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return 0 <= value <= _MOST_TOKENS and value == int(value)


def _listed(value: object) -> list[Json]:
    if not value:
        return []
    if not isinstance(value, list) or any(each and not isinstance(each, dict) for each in value):
        raise ValueError("The reply has something else in the place of a list of objects.")
    return [each for each in value if each]
