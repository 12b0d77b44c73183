"""The one reader of the JSON that a person typed, saved or sent."""

import json
import re
import sys
from collections import Counter
from typing import Any

from ..domain.arguments import shown
from ..domain.errors import ArgumentError
from ..domain.values.sizes import MAX_DEPTH

_CONTEXT = 200
# By the parser's complaint, and the text in which NUL stands where the parser stopped.
_SLIPS = (
    (r"Unterminated", r"", "a text has no closing quote"),
    (r"Invalid \\", r"", "a backslash in a text must be doubled"),
    (r"Invalid control", r"", r"a line break or a tab in a text must be written as \n or \t"),
    (r"", r"\0\Z", "it is cut short"),
    (r"", r"\0(//|/\*|#)", "JSON has no comments"),
    (r"", r"\0```", "take away the code fence around it"),
    (r"", r"\0[\xa0\u2000-\u200f\u202f\u3000\ufeff]", "take away the invisible character there"),
    (r"", r",\s*\0[]}]|\0,\s*[]}]", "no comma may follow the last item"),
    (r"", r"\0['\u2018-\u201e]", "JSON takes only straight double quotes"),
    (r"Extra", r'\0[{["]', "a second value begins there"),
    (r"Expecting value", r"\0(True|False|None)\b", "JSON has true, false and null, in lower case"),
    (r"Expecting property", r"\d,\0\d", "a number can have a decimal point, but no comma"),
    (r"Expecting (value|property)", r"\0[^\W\d]", "keys and text need double quotes"),
)


def parse(text: bytes, where: str) -> Any:
    """Bytes, because the parser then deals with byte-order marks and UTF-16 by itself."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        problem = f"is broken at line {error.lineno}, column {error.colno}: {_slip(error)}"
        problem = problem if error.doc.strip() else "is empty"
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


def _slip(error: json.JSONDecodeError) -> str:
    """The parser says what it expected, which is seldom what the person must change."""
    before = error.doc[max(error.pos - _CONTEXT, 0) : error.pos]
    after = error.doc[error.pos : error.pos + _CONTEXT]
    for complaint, text, advice in _SLIPS:
        if re.match(complaint, error.msg) and re.search(text, f"{before}\0{after}"):
            return advice
    return f"{error.msg}, but found {shown(after[:20])}"


class _RepeatedKeyError(Exception):
    pass


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The parser would keep the last value, and lose the others without a word."""
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise _RepeatedKeyError(shown(key))
    return mapping
