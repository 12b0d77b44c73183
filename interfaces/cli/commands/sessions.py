"""The `reins session` commands, and printing a signal's reply."""

from contextlib import suppress
from typing import Annotated

import typer

from ....application.reins import Reins
from ....domain import arguments
from ....domain.errors import RunNotFoundError
from ....domain.values.plain_json import plain_json
from ....domain.values.receipts import Receipt
from .. import terminal
from ..databases import Db, connect
from ..json_input import read_json
from ..options import AsJson, Json, Key, RunOptions, Timeout

SessionKey = Annotated[str, typer.Argument(metavar="KEY", help="The session's key.")]
SignalName = Annotated[str, typer.Argument(metavar="NAME", help="The signal's name.")]
ForReply = Annotated[
    bool, typer.Option("--wait", help="Wait for the reply and print it; exit 1 if none comes.")
]


def send(
    workflow: Annotated[str, typer.Argument(metavar="WORKFLOW", help="A registered workflow.")],
    key: SessionKey,
    name: SignalName,
    *,
    payload: Json = None,
    idempotency_key: Key = None,
    state: Json = None,
    options: RunOptions,
    wait: ForReply = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Signal a key's run, or start one. Print the receipt, or else the reply."""
    timeout = arguments.optional(arguments.seconds, timeout, "--timeout")
    value, initial = read_json(payload, "--payload"), read_json(state, "--state")
    with connect(db, may_create=True) as app:
        session = app.session(workflow, key, initial, **options.read())
        receipt = app.signal(session, name, value, idempotency_key)
        if wait or timeout is not None:
            print_reply(app, receipt, timeout, as_json=as_json)
        elif as_json:
            terminal.as_json({"id": receipt.id, "run_id": receipt.run_id})
        else:
            terminal.say(receipt.id)


def reply(
    receipt: Annotated[str, typer.Argument(metavar="RECEIPT", help="A receipt's id.")],
    timeout: Timeout = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Wait for the reply to a signal, and print it."""
    timeout = arguments.optional(arguments.seconds, timeout, "--timeout")
    with connect(db) as app:
        print_reply(app, receipt, timeout, as_json=as_json)


def end(key: SessionKey, db: Db = None) -> None:
    """Cancel a session's run if that is unfinished, and free its key."""
    with connect(db) as app:
        app.end_session(key)
    terminal.say(f"The key {key!r} is free.")


def print_reply(
    app: Reins, receipt: Receipt | str, timeout: float | None, *, as_json: bool
) -> None:
    if isinstance(receipt, Receipt) and timeout is None:
        with suppress(RunNotFoundError):  # A purged run may have left the signal to the next.
            pending = app.workflow_status(receipt.run_id).pending
            if pending and pending.no_worker:  # Or this wait might go on for ever, in silence.
                terminal.note(pending.message)
    answer = plain_json(app.wait_for_reply(receipt, timeout))
    if isinstance(answer, str) and not as_json:
        for line in answer.split("\n"):
            terminal.say(line)
    else:
        terminal.as_json(answer)
