"""The usage that a reply reports. What cannot be trusted is as good as missing."""

import json
from collections import Counter
from contextlib import suppress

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
_MOST_TOKENS = 10**11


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
    for iteration in _listed(reported.get("iterations")):
        if iteration.get("type") == "compaction":  # The totals leave it out.
            _check_counts(iteration)
            usage += _extracted(wire, iteration, host)
        elif iteration.get("type") != "message":
            raise ValueError("Another model did some of the work.")
    counted = int(usage.input_tokens) + int(usage.output_tokens)
    if not counted:
        raise ValueError("Servers that do not count report zeros.")
    hidden = int(reported.get("total_tokens") or 0) - counted
    if hidden > 0 and wire is not Format.EMBEDDINGS:  # Some count reasoning in the total alone.
        usage.output_tokens = int(usage.output_tokens) + hidden
    calls = Counter(str(item.get("type")) for item in _listed(reply.get("output")))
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


def _check_counts(reported: Json) -> None:
    for counts in (reported, *(each for each in reported.values() if isinstance(each, dict))):
        for name, count in counts.items():
            if name.endswith("_tokens") and count is not None and not _is_count(count):
                raise ValueError(f"{name} is no count.")


def _is_count(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return 0 <= value <= _MOST_TOKENS and value == int(value)


def _listed(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
