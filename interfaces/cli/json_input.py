"""JSON arguments: inline, as `@file`, or as `-` for standard input."""

import sys
from pathlib import Path
from typing import Any

from ...domain.errors import ArgumentError, PayloadError
from ...domain.values.sizes import MAX_VALUE_BYTES, MIB
from .. import json_text

FORMS = "Inline, as @file, or as - for standard input."

# Indentation, escapes and UTF-16 make a value's text longer than the form that is stored.
_MAX_TEXT_BYTES = 4 * MAX_VALUE_BYTES
_MAX_EXPORT_BYTES = 1024 * MIB


def read_json(given: str | None, option: str) -> Any:
    if given is None:
        return None
    if given.lower().endswith(".json") and not given.startswith("@"):
        raise ArgumentError(f"{option} takes JSON. To read a file, write @{given}.")
    reason = f"and the limit for a value is {MAX_VALUE_BYTES // MIB} MiB"
    return _parsed(given, option, _MAX_TEXT_BYTES, reason)


def read_export(file: str) -> Any:
    given = file if file == "-" else f"@{file.removeprefix('@')}"
    return _parsed(given, file, _MAX_EXPORT_BYTES, "which is the limit for an export")


def _parsed(given: str, option: str, max_bytes: int, reason: str) -> Any:
    where = {"-": "on standard input"}.get(given, f"in {given[1:] if given[:1] == '@' else option}")
    text = _read(given, max_bytes + 1)
    if len(text) > max_bytes:
        raise PayloadError(f"The JSON {where} is longer than {max_bytes // MIB} MiB, {reason}.")
    return json_text.parse(text, where)


def _read(given: str, most: int) -> bytes:
    if given == "-":
        return sys.stdin.buffer.read(most)
    if not given.startswith("@"):
        return given.encode(errors="surrogateescape")
    try:
        # A shell leaves a tilde alone when it follows the @.
        with Path(given[1:]).expanduser().open("rb") as file:
            return file.read(most)
    except (OSError, RuntimeError) as error:
        reason = getattr(error, "strerror", error)
        raise ArgumentError(f"Cannot read {given[1:]!r}: {reason}.") from None
