"""Sending signals and decisions."""

from ...domain import arguments
from ...domain.commands import signal_limits, signals
from ...domain.run.aggregate import Run
from ...domain.values import codec, ids, receipts
from ...domain.values.ids import RunId
from ...domain.values.receipts import Receipt, ReceiptId
from ...infrastructure.event_log.reader import LogReader
from ...infrastructure.event_log.run_repository import not_found
from ...infrastructure.inbox import inbox_commands
from ..builder import steps
from ..history.run_history import require_event
from ..registry import signal_models
from ..runtime import Runtime
from ..sessions import posting
from . import sessions
from .sessions import Sent, Session


def signal(
    runtime: Runtime,
    target: RunId | Session,
    name: str,
    payload: object,
    idempotency_key: str | None,
    connection: object,
) -> Receipt:
    name, key = steps.signal_name(name), arguments.idempotency_key(idempotency_key)
    log = None if connection is None else runtime.store.through(connection)
    if isinstance(target, Session):
        return sessions.signal(runtime, log, target, _sent(name, payload, key))
    if log:
        return _post_signal(runtime, log, ids.run_id(target), name, payload, key)
    token, nonce = "", signal_models.nonce()

    def send(run: Run) -> None:
        nonlocal token
        if signals.is_repeat(run, key):
            token = receipts.token(key, nonce)
        elif sessions.is_for_the_mailbox(runtime.store, run, key):
            token = ""
        else:
            encoded = _encoded(name, payload)
            token = signal_models.deliver(run, name, encoded, key, nonce, runtime.registry)

    run = runtime.change(target, send)
    if not token:
        return sessions.signal_run(runtime, None, run, _sent(name, payload, key))
    return ReceiptId(run.id, token).given_to(run.id)


def decide(
    runtime: Runtime,
    run_id: RunId,
    outcome: str,
    data: object,
    step: str | None,
    idempotency_key: str | None,
    if_version: int | None,
) -> None:
    key = arguments.idempotency_key(idempotency_key)
    version = None if if_version is None else arguments.count(if_version, "if_version", least=0)
    decision = codec.encode({"outcome": outcome, "data": data}, "The decision")
    nonce = signal_models.nonce()

    def send(run: Run) -> None:
        if not signals.is_repeat(run, key):
            seen = None if version is None else _steps_open_at(runtime, run, version)
            signals.decide(run, decision, step, key, nonce, seen)

    runtime.change(run_id, send)


def _steps_open_at(runtime: Runtime, run: Run, version: int) -> set[int]:
    require_event(run.id, run.version, version)
    if version == 0:
        return set()
    then = run if version == run.version else runtime.store.runs.replay(run.id, version)
    return set(then.progress.step_runs)


def _post_signal(
    runtime: Runtime, log: LogReader, run_id: str, name: str, payload: object, key: str | None
) -> Receipt:
    now, nonce = runtime.clock.now(), signal_models.long_nonce()
    receipt = ReceiptId(run_id, receipts.token(key, nonce)).given_to(run_id)
    tracked, has_commands = log.runs.recall(run_id)
    if has_commands and not tracked:
        if start := posting.unstarted(log, run_id):
            return sessions.signal_unstarted(runtime, log, start, _sent(name, payload, key))
        tracked, has_commands = log.runs.recall(run_id)  # A session's run may just have started.
    if not (tracked or has_commands):
        raise not_found(run_id)
    if tracked and signals.is_repeat(tracked.run, key):
        return receipt
    if tracked and sessions.is_for_the_mailbox(log, tracked.run, key):
        return sessions.signal_run(runtime, log, tracked.run, _sent(name, payload, key))
    encoded = _encoded(name, payload)
    if tracked and not has_commands:
        signal_models.check(tracked.run.at(now), name, encoded, runtime.registry)
        signal_limits.require_room(tracked.run, name, encoded, key)
    command = inbox_commands.InboxSignal(
        kind="signal",
        name=name,
        payload=encoded,
        idempotency_key=key,
        sent_at=now,
        nonce=None if key else nonce,
    )
    inbox_commands.post(log.reader, run_id, command)
    return receipt


def _sent(name: str, payload: object, key: str | None) -> Sent:
    return Sent(receipts.token(key, signal_models.long_nonce()), name, _encoded(name, payload))


def _encoded(name: str, payload: object) -> bytes:
    return codec.encode(payload, f"The payload of the signal {name!r}", may_be_merged=True)
