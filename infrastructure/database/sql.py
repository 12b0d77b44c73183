"""SQL lives in `.sql` files, where a line `-- name: x` begins the statement `x`."""

import re
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import lru_cache
from importlib.resources import files
from typing import Any


def script(package: str, name: str) -> str:
    return files(package).joinpath(name).read_text(encoding="utf-8")


def statements(package: str, name: str) -> dict[str, str]:
    _, *parts = re.split(r"^-- name: (\S+)\n", script(package, name), flags=re.MULTILINE)
    return dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))


@lru_cache(maxsize=256)
def with_placeholders(text: str) -> str:
    """Our parameters are written `:name`, and psycopg's `%(name)s`."""
    return re.sub(r"(?<!:):(\w+)", r"%(\1)s", text)


def split(text: str, is_complete: Callable[[str], bool]) -> Iterator[str]:
    statement = ""
    for line in text.splitlines(keepends=True):
        statement += line
        if is_complete(statement):
            yield statement
            statement = ""


def plain(value: Any) -> Any:
    """PostgreSQL has times where SQLite has seconds since 1970."""
    return value.timestamp() if isinstance(value, datetime) else value
