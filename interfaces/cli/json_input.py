"""JSON arguments: inline, as `@file`, or as `-` for standard input."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from ...domain.arguments import shown
from ...domain.errors import ArgumentError, PayloadError
from ...domain.values import MAX_DEPTH, MAX_VALUE_BYTES, MIB

FORMS = "Inline, as @file, or as - for standard input."

# Indentation, escapes and UTF-16 make a value's text longer than the form that is stored.
_MAX_TEXT_BYTES = 4 * MAX_VALUE_BYTES
_MAX_EXPORT_BYTES = 1024 * MIB


def read_json(given: str | None, option: str) -> Any:
    if given is None:
        return None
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
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        problem = f"is broken at line {error.lineno}, column {error.colno}: {error.msg}"
        problem = problem.removesuffix(" at") if error.doc.strip() else "is empty"
        if text == given.encode(errors="replace") and given.endswith(".json"):
            problem += f". To read a file, write @{given}"
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        problem = f"is not valid {error.encoding.upper()} at line {line}. Save it as UTF-8"
    except RecursionError:
        problem = f"is nested deeper than the limit of {MAX_DEPTH}"
    except _RepeatedKeyError as error:
        problem = f"has the key {error} twice in one object"
    except ValueError:
        problem = f"has a number of more than {sys.get_int_max_str_digits():,} digits"
    raise ArgumentError(f"The JSON {where} {problem}.")


def _read(given: str, most: int) -> bytes:
    """Bytes, because the parser then deals with byte-order marks and UTF-16 by itself."""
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


class _RepeatedKeyError(Exception):
    pass


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The parser would keep the last value, and lose the others without a word."""
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise _RepeatedKeyError(shown(key))
    return mapping
