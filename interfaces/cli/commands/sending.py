"""The `reins workflow` commands that give a run its input: a state, a signal or a decision."""

from typing import Annotated

import typer

from ....application.history import exports
from ....application.reins import Reins
from ....domain import arguments
from ....domain.errors import ResultTimeoutError
from .. import terminal
from ..databases import Db, RunEnding, connect, cost_unit, full_id
from ..json_input import read_json
from ..options import AsJson, Json, Key, RunOptions, Timeout
from ..views.status_view import show_status
from .sessions import ForReply, SignalName, print_reply

Gate = Annotated[
    str | None, typer.Option(metavar="NAME", help="The decision to answer. By default, the oldest.")
]
IfVersion = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="Refuse a decision that opened after the status that showed N events."
    ),
]


def dispatch(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A registered workflow.")],
    *,
    state: Json = None,
    idempotency_key: Key = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Refuse a key that was used with other input.")
    ] = False,
    options: RunOptions,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for its end; exit 1 unless it completes.")
    ] = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Start a run, and print its id."""
    if strict and idempotency_key is None:
        raise typer.BadParameter("it needs --idempotency-key.", param_hint="--strict")
    timeout = arguments.optional(arguments.seconds, timeout, "--timeout")
    initial, given = read_json(state, "--state"), options.read()
    with connect(db, may_create=True) as app:
        run_id = app.dispatch(name, initial, idempotency_key, strict=strict, **given)
        if not as_json:
            terminal.say(run_id)
        waits = wait or timeout is not None
        try:
            if waits:
                _wait(app, run_id, timeout)
        finally:
            if as_json:
                terminal.as_json(exports.record(app.workflow_status(run_id)))
        if waits and not as_json and terminal.is_watched():  # A script gets the id alone.
            show_status(app.workflow_status(run_id), cost_unit(app))


def signal(
    run: RunEnding,
    name: SignalName,
    payload: Json = None,
    idempotency_key: Key = None,
    wait: ForReply = False,
    timeout: Timeout = None,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Send a signal. An early one is kept for its wait."""
    timeout = arguments.optional(arguments.seconds, timeout, "--timeout")
    value = read_json(payload, "--payload")
    with connect(db) as app:
        receipt = app.signal(full_id(app, run), name, value, idempotency_key)
        if wait or timeout is not None:
            print_reply(app, receipt, timeout, as_json=as_json)
        elif as_json:
            terminal.as_json({"id": receipt.id, "run_id": receipt.run_id})
        else:
            terminal.say(f"Run {receipt.run_id} has the signal {name!r}.")


def approve(
    run: RunEnding,
    data: Json = None,
    step: Gate = None,
    if_version: IfVersion = None,
    db: Db = None,
) -> None:
    """Approve the decision that a run is waiting for."""
    value = read_json(data, "--data")
    with connect(db) as app:
        app.approve(run_id := full_id(app, run), value, step=step, if_version=if_version)
    terminal.say(f"Approved run {run_id}.")


def reject(
    run: RunEnding,
    data: Json = None,
    step: Gate = None,
    if_version: IfVersion = None,
    db: Db = None,
) -> None:
    """Reject the decision that a run is waiting for."""
    value = read_json(data, "--data")
    with connect(db) as app:
        app.reject(run_id := full_id(app, run), value, step=step, if_version=if_version)
    terminal.say(f"Rejected run {run_id}.")


def _wait(app: Reins, run_id: str, timeout: float | None) -> None:
    if (pending := app.workflow_status(run_id).pending) and pending.no_worker and timeout is None:
        terminal.note(pending.message)  # This wait might otherwise go on for ever, in silence.
    try:
        app.result(run_id, timeout)
    except ResultTimeoutError as error:
        raise ResultTimeoutError(f"{error} {app.workflow_status(run_id).pending or ''}") from None
