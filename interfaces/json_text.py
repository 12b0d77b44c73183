"""Reading the JSON that a user typed or sent."""

import json
import sys
from collections import Counter
from typing import Any

from ..domain.arguments import shown
from ..domain.errors import ArgumentError
from ..domain.values.codec import MAX_DEPTH


def parse(text: bytes, where: str) -> Any:
    """Bytes, because the parser then deals with byte-order marks and UTF-16 by itself."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        problem = f"is broken at line {error.lineno}, column {error.colno}: {error.msg}"
        problem = problem.removesuffix(" at") if error.doc.strip() else "is empty"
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


class _RepeatedKeyError(Exception):
    pass


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The parser would keep the last value, and lose the others without a word."""
    if len(mapping := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise _RepeatedKeyError(shown(key))
    return mapping
