"""Sending signals and decisions."""

from ...domain import arguments
from ...domain.commands import signal_limits, signals
from ...domain.run.aggregate import Run
from ...domain.values import codec, ids
from ...domain.values.ids import RunId
from ...infrastructure.event_log.run_repository import not_found
from ...infrastructure.inbox import inbox_commands
from ..builder import steps
from ..registry import signal_models
from ..runtime import Runtime


def signal(
    runtime: Runtime,
    run_id: RunId,
    name: str,
    payload: object,
    idempotency_key: str | None,
    connection: object,
) -> None:
    name, key = steps.signal_name(name), arguments.idempotency_key(idempotency_key)

    def send(run: Run) -> None:
        if not signals.is_repeat(run, key):
            signal_models.deliver(run, name, _encoded(name, payload), key, runtime.registry)

    if connection is None:
        runtime.change(run_id, send)
    else:
        _post_signal(runtime, ids.run_id(run_id), name, payload, key, connection)


def decide(
    runtime: Runtime,
    run_id: RunId,
    outcome: str,
    data: object,
    step: str | None,
    idempotency_key: str | None,
) -> None:
    key = arguments.idempotency_key(idempotency_key)
    decision = codec.encode({"outcome": outcome, "data": data}, "The decision")
    nonce = signal_models.nonce()

    def send(run: Run) -> None:
        if not signals.is_repeat(run, key):
            signals.decide(run, decision, step, key, nonce)

    runtime.change(run_id, send)


def _post_signal(
    runtime: Runtime, run_id: str, name: str, payload: object, key: str | None, connection: object
) -> None:
    log, now = runtime.store.through(connection), runtime.clock.now()
    tracked, has_commands = log.runs.recall(run_id)
    if not (tracked or has_commands):
        raise not_found(run_id)
    if tracked and signals.is_repeat(tracked.run, key):
        return
    encoded = _encoded(name, payload)
    if tracked and not has_commands:
        signal_models.check(tracked.run.at(now), name, encoded, runtime.registry)
        signal_limits.require_room(tracked.run, name, encoded, key)
    command = inbox_commands.InboxSignal(
        kind="signal", name=name, payload=encoded, idempotency_key=key, sent_at=now
    )
    inbox_commands.post(log.reader, runtime.database.cipher, run_id, command)


def _encoded(name: str, payload: object) -> bytes:
    return codec.encode(payload, f"The payload of the signal {name!r}", may_be_merged=True)
