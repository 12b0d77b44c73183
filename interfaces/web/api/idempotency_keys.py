"""The `Idempotency-Key` header. Its draft standard quotes the key, and many clients do not.

Both spellings are one key, which is stored bare. The first release stored the header as it came,
so a key that is already in use is found in either spelling.
"""

import re
from collections.abc import Callable
from typing import Annotated

from fastapi import Header
from pydantic import AfterValidator

from ....application.reins import Reins, runtime_of
from ....domain.commands import signals

_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])+)"')


def _as_utf8(header: str | None) -> str | None:
    """A key must equal the one that Python code gives, and servers read headers as Latin-1."""
    return header and header.encode("latin-1").decode()


Key = Annotated[
    str | None,
    Header(alias="Idempotency-Key", description="A repeat with this key changes nothing."),
    AfterValidator(_as_utf8),
]


def for_dispatch(app: Reins, header: str | None) -> str | None:
    if not header or "\0" in header:
        return header
    database = runtime_of(app).database
    return _chosen(header, lambda key: bool(database.fetch("run_by_key", key=key)))


def for_signal(app: Reins, run_id: str, header: str | None) -> str | None:
    if not header:
        return header
    run = runtime_of(app).load(run_id)
    return _chosen(header, lambda key: signals.is_repeat(run, key))


def for_top_up(header: str | None) -> str | None:
    return header and _chosen(header, lambda key: False)


def for_session(header: str | None) -> str | None:
    """The first release had no sessions, so there is no other spelling to look for."""
    return header and _chosen(header, lambda key: False)


def _chosen(header: str, is_used: Callable[[str], bool]) -> str:
    if match := _QUOTED.fullmatch(header):
        bare = other = re.sub(r"\\(.)", r"\1", match[1])
        if _QUOTED.fullmatch(bare):  # Stored bare, it would pass for another key's quoted spelling.
            return header
    else:
        bare, other = header, '"' + re.sub(r'["\\]', r"\\\g<0>", header) + '"'
    return next(filter(is_used, (header, other)), bare)
