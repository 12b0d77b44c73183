"""Commands that wait in the inbox. This is part of the stored format."""

import json
from collections.abc import Collection
from datetime import datetime
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from ...domain.commands.sessions import Mail
from ...domain.definitions.definition import Definition
from ...domain.definitions.routing import Routing
from ...domain.errors import DamagedStreamError
from ...domain.events.lifecycle import Dispatched
from ...domain.model import Frozen
from ...domain.scheduling.seats import seat_of
from ..database.base import Reader
from ..database.writes import Row, Write
from ..event_log import bodies
from ..projections import lanes, work_queue

_LEAST_PRIORITY = 2  # A command goes before the timers that it may have beaten.


class InboxDispatch(Frozen):
    kind: Literal["dispatch"]
    event: Dispatched
    definitions: tuple[tuple[Definition, Routing], ...] = ()
    """Those that the run needs and the database may lack, each after the ones that it pins."""


class InboxSignal(Frozen):
    kind: Literal["signal"]
    name: str
    payload: bytes
    idempotency_key: str | None = None
    sent_at: datetime
    nonce: int | None = None
    """For its receipt, if it has no key."""


class InboxMail(Frozen):
    """It waits under its session's id."""

    kind: Literal["mail"]
    mail: Mail
    definitions: tuple[tuple[Definition, Routing], ...] = ()


class InboxReferral(Frozen):
    """Under a run's id, so that whoever looks at the run also finds its session's commands."""

    kind: Literal["referral"]
    session_id: str


InboxCommand = InboxDispatch | InboxSignal | InboxMail | InboxReferral


class _Envelope(Frozen):
    command: Annotated[InboxCommand, Field(discriminator="kind")]


def post(reader: Reader, run_id: str, command: InboxCommand) -> bool:
    """False if it is a dispatch whose key is in use. Otherwise the key is taken with it."""
    event = command.event if isinstance(command, InboxDispatch) else None
    key, routing = (event.idempotency_key, event.routing) if event else (None, Routing())
    if isinstance(command, InboxMail) and command.mail.start:
        routing = command.mail.start.routing
    place = {"priority": max(routing.priority, _LEAST_PRIORITY), "seat": seat_of(routing)}
    body, cipher = bodies.pack([command.model_dump(exclude_defaults=True)]), reader.cipher
    insert = partial(reader.fetch, "post", id=run_id, key=key, **place)
    if not cipher.is_on:
        return bool(insert(body=body))
    posted = insert(body=(sealed_with := cipher.key()).seal(body))
    # A refusal would spoil the user's transaction. But from here on `reins rekey` sees the command
    # or waits for it, so it is enough to look once more.
    if posted and (latest := cipher.key()) is not sealed_with:
        reader.fetch("reseal_command", id=run_id, number=posted[0][0], body=latest.seal(body))
    return bool(posted)


def oldest(reader: Reader, run_ids: Collection[str]) -> dict[str, tuple[int, InboxCommand]]:
    """The number and the contents of each run's next command."""
    found = {}
    for run_id, number, body in reader.fetch("oldest_commands", ids=json.dumps([*run_ids])):
        try:
            found[run_id] = number, _Envelope(command=bodies.unpack(body)[0]).command
        except (ValueError, TypeError, LookupError) as error:
            raise DamagedStreamError(run_id, None, error) from error
    return found


def due_work(run_id: str, number: int) -> Row:
    """What has a worker look at a command. Posting it makes this."""
    return work_queue.chore(run_id, f"{lanes.INBOX}{number}", 0, None, _LEAST_PRIORITY)


def remove(write: Write, run_id: str, number: int) -> None:
    write.rows["absorbed"].append({"id": run_id, "number": number})
    write.rows["done_work"].append({"id": run_id, "slot": f"{lanes.INBOX}{number}"})
    write.rows.pop("keys", None)  # A dispatch's key was taken when it was posted.
