"""Reading a PostgreSQL URL, and reporting errors, without ever showing its password."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from ...domain.errors import ArgumentError, DatabaseError, DatabaseUnavailableError
from ..database.cipher import KeyRetiredError
from ..database.cut_short import CutShortError

# Without these, a server that has vanished is noticed only after hours.
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
    "fallback_application_name": "reins",
}

_OTHER_DRIVERS_PARAMETERS = {
    "ssl": "Write sslmode instead, as in sslmode=require.",
    **dict.fromkeys(
        ("schema", "currentSchema", "search_path"), "Write options=-csearch_path%3DNAME instead."
    ),
    **dict.fromkeys(
        ("async_fallback", "connection_limit", "pgbouncer", "prepared_statement_cache_size"),
        "Leave it out.",
    ),
}

# Connection trouble, a lack of resources, a shutdown, a lost race, a lock timeout, and a standby.
_PASSING_STATES = ("08", "53", "57", "40", "55P03", "25006")
_KEY_RETIRED = "RN001"
_CANCELLED = "57014"
_ENDS_THE_SESSION = ("FATAL", "PANIC")


def read_url(url: str) -> tuple[str, str]:
    """The settings to connect with, and a description of the database for messages."""
    try:
        settings = {name: str(value) for name, value in conninfo_to_dict(url).items()}
    except (psycopg.Error, UnicodeError):
        raise _foreign(url) or _malformed() from None  # The driver's message quotes the URL.
    host, port, name = (settings.get(part, "") for part in ("host", "port", "dbname"))
    # An unescaped '@' or '/' in a password leaves part of it in one of these.
    if "@" in host[1:] or "@" in name or not re.fullmatch(r"[\d,]*", port):
        raise _malformed()
    location = f"postgresql://{host}{':' if port else ''}{port}/{name}"
    if "," in host:  # Or the first to answer would do, even a standby.
        settings.setdefault("target_session_attrs", "read-write")
    return make_conninfo("", **(_DEFAULTS | settings | {"client_encoding": "UTF8"})), location


def translated(error: psycopg.Error, location: str) -> DatabaseError:
    reason = " ".join((error.diag.message_primary or str(error)).split())
    state, severity = error.sqlstate, error.diag.severity_nonlocalized or error.diag.severity
    passes = (
        state.startswith(_PASSING_STATES) if state else isinstance(error, psycopg.OperationalError)
    )
    if state == _KEY_RETIRED:
        return KeyRetiredError(reason)
    if state == _CANCELLED or (severity in _ENDS_THE_SESSION and not passes):
        return CutShortError(f"The database {location} did not finish a statement: {reason}")
    if passes or (type(error) is psycopg.DatabaseError and not state):  # libpq lost its place.
        return DatabaseUnavailableError(f"Cannot reach the database {location}: {reason}")
    return DatabaseError(f"Cannot use the database {location}: {reason}")


def _foreign(url: str) -> ArgumentError | None:
    """Only a name that is known is repeated. Any other could be a piece of a password."""
    for name, instead in _OTHER_DRIVERS_PARAMETERS.items():
        if re.search(f"[?&]{name}=", url):
            return ArgumentError(
                f"The PostgreSQL URL has another driver's parameter, {name!r}. {instead}"
            )
    return None


def _malformed() -> ArgumentError:
    return ArgumentError(
        "The PostgreSQL URL is malformed, or has an unknown parameter. It must look like "
        "postgresql://user:password@host:5432/name, with any of @ / ? % in it percent-encoded."
    )
