"""The signals that wait for a session's run. Like the inbox, this does not follow from the log."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from ...domain.commands.sessions import Mail
from ...domain.errors import DamagedStreamError
from ..database.base import Database, Reader
from ..database.writes import Write
from ..event_log import bodies
from ..projections import lanes, session_table
from ..projections.session_table import SessionRow

_RESERVATION_SECONDS = 60
_MOST_BYTES_OF_A_QUICK_READ = 256 * 1024
_ANY_SIZE = 2**30


class Address(NamedTuple):
    """What a sender finds at a session."""

    holder: SessionRow | None
    given_to: str | None = None
    """Set if a signal with the sender's token has been accepted before."""
    has_commands: bool = False
    """Whether signals from users' transactions are still in the inbox."""
    has_backlog: bool = False
    """Whether others of the sender's name are waiting."""
    reserved_id: str | None = None
    """The id that a user's transaction was promised for the session's next run."""
    reserved_until: float = 0


class Queued(NamedTuple):
    number: int
    mail: Mail
    is_last: bool
    """Whether the mailbox holds nothing else that came after it."""


def address(reader: Reader, session_id: str, token: str = "", name: str = "") -> Address:
    (row,) = reader.fetch("session", id=session_id, token=token, name=name)
    width = len(SessionRow._fields)
    return Address(SessionRow(*row[:width]) if row[0] else None, *row[width:])


def reserve(own: Database, theirs: Reader, session_id: str, run_id: str, *, keeps: bool) -> str:
    """The id of the run that a signal in an open transaction will go to, whoever starts that.

    An id tells when its run began, so one that is old is replaced, unless `keeps`.
    """
    now = own.clock.seconds()
    times = {"lapsed_at": 0.0 if keeps else now, "until": now + _RESERVATION_SECONDS}
    return own.reserve_run(theirs, {"id": session_id, "run_id": run_id, **times})


def put(write: Write, session_id: str, mail: Mail, holder_id: str | None) -> None:
    """`holder_id` is the run to tell, or None if this write starts the session's run."""
    body = bodies.pack([mail.model_dump(exclude_defaults=True)])
    row = {"id": session_id, "token": mail.token, "name": mail.name, "given_to": mail.given_to}
    write.rows["mail"].append(row | {"body": body, "run_id": holder_id, "slot": lanes.MAIL})
    session_table.expect_holder(write, session_id, holder_id)


def oldest_by_name(
    reader: Reader, session_id: str, after: Mapping[str, int], before_long: Callable[[], object]
) -> list[Queued]:
    """Each name's next signal past that number, oldest first. A large one calls `before_long`."""
    fetch = partial(reader.fetch, "oldest_mail_by_name", id=session_id, after=json.dumps(after))
    rows = fetch(most_bytes=_MOST_BYTES_OF_A_QUICK_READ)
    if any(body is None for _, body, _ in rows):
        before_long()
        rows = fetch(most_bytes=_ANY_SIZE)
    return [Queued(at, unpacked(session_id, body), not more) for at, body, more in sorted(rows)]


def oldest(reader: Reader, session_id: str, but: set[str]) -> Mail | None:
    """`but` holds the tokens of those that the caller is about to take out."""
    rows = reader.fetch("oldest_mail", id=session_id, most=len(but) + 1)
    return next((unpacked(session_id, body) for token, body in rows if token not in but), None)


def unpacked(session_id: str, body: bytes) -> Mail:
    try:
        return Mail.model_validate(bodies.unpack(body)[0])
    except (ValueError, TypeError, LookupError) as error:
        raise DamagedStreamError(session_id, None, error) from error
