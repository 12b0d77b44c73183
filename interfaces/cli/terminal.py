"""All output goes through here, so that users' text stays text and is never cut."""

import re
import sys

# Control characters, line separators, and the marks that reverse the order of what follows.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def safe(text: str) -> str:
    """One line, with whatever a terminal would obey spelt out instead."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def complain(reason: str) -> None:
    print(f"Error: {safe(reason)}", file=sys.stderr)
