"""An entry of `settings.DATABASES`, as a URL for Reins."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from django.core.exceptions import ImproperlyConfigured
from django.db import connections

from ... import ArgumentError

_PARAMETERS = {
    "NAME": "dbname",
    "USER": "user",
    "PASSWORD": "password",
    "HOST": "host",
    "PORT": "port",
}


class SettingsError(ArgumentError, ImproperlyConfigured):  # type: ignore[misc]
    """Reins cannot use that database of the project."""


def vendor_of(alias: str) -> str:
    if alias not in connections.settings:
        known = ", ".join(map(repr, connections.settings))
        raise SettingsError(f"settings.DATABASES has no {alias!r}. It has {known}.")
    engine = connections.settings[alias]["ENGINE"]
    refusal = SettingsError(
        f"Reins keeps its data in SQLite or PostgreSQL, and the ENGINE of "
        f"settings.DATABASES[{alias!r}] is {engine!r}. Give make_app another alias."
    )
    try:
        vendor: str = connections[alias].vendor
    except ImproperlyConfigured as error:  # Its driver is not installed.
        raise refusal from error
    if vendor not in ("sqlite", "postgresql"):
        raise refusal
    return vendor


def is_in_memory(name: object) -> bool:
    return (
        not name
        or str(name).startswith((":memory:", "file::memory:"))
        or "mode=memory" in str(name)
    )


def sqlite_url(alias: str, entry: Mapping[str, Any]) -> str:
    if is_in_memory(name := entry["NAME"]):
        raise SettingsError(
            f"settings.DATABASES[{alias!r}] is in memory, and Reins needs a file. "
            'Name one as its "NAME" or, for tests, as in "TEST": {"NAME": "test.sqlite3"}.'
        )
    if str(name).startswith("file:"):
        return f"sqlite:///{name}"
    timeout = entry["OPTIONS"].get("timeout")
    query = "" if timeout is None else f"?timeout={timeout}"
    return f"sqlite:///{Path(name).absolute().as_uri()}{query}"


def postgresql_url(alias: str, entry: Mapping[str, Any]) -> str:
    given = entry["OPTIONS"]
    parameters = {name: given[name] for name in given if name in _known_to_libpq()}
    parameters |= {name: entry[key] for key, name in _PARAMETERS.items() if entry[key]}
    if role := given.get("assume_role"):
        escaped = role.replace("\\", "\\\\").replace(" ", "\\ ")
        parameters["options"] = f"{parameters.get('options') or ''} -crole={escaped}"
    present = {name: value for name, value in parameters.items() if value is not None}
    return f"postgresql://?{urlencode(present, quote_via=quote)}"


@cache
def _known_to_libpq() -> frozenset[str]:
    """The other OPTIONS are for Django or its driver, such as `pool` and `isolation_level`."""
    from psycopg import pq

    return frozenset(option.keyword.decode() for option in pq.Conninfo.get_defaults())
