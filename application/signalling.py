"""Sending signals and decisions."""

from ..domain import arguments, ids, values
from ..domain.commands import signals
from ..domain.ids import RunId
from ..domain.run import Run
from ..infrastructure import letters
from ..infrastructure.runs import not_found
from . import payloads, step_fields
from .core import Core


class Signalling(Core):
    def signal(
        self,
        run_id: RunId,
        name: str,
        payload: object = None,
        idempotency_key: str | None = None,
        *,
        connection: object = None,
    ) -> None:
        """Record one signal. An early one is kept until a wait uses it.

        If it would end a wait and so break a budget, this raises and nothing is recorded.
        With `connection`, it is sent if and only if that transaction commits, and a refusal
        after that is a `SignalRefused` event.
        """
        name, key = step_fields.signal_name(name), _key(idempotency_key)

        def send(run: Run) -> None:
            if not signals.is_repeat(run, key):
                payloads.deliver(run, name, _encoded(name, payload), key, self._registry)

        if connection is None:
            self._change(run_id, send)
        else:
            self._post_signal(ids.run_id(run_id), name, payload, key, connection)

    def approve(
        self,
        run_id: RunId,
        data: object = None,
        *,
        step: str | None = None,
        idempotency_key: str | None = None,
    ) -> None:
        """Decide the open `wait_for_decision`. Give `step` to be sure of which one it is."""
        self._decide(run_id, "approved", data, step, _key(idempotency_key))

    def reject(
        self,
        run_id: RunId,
        data: object = None,
        *,
        step: str | None = None,
        idempotency_key: str | None = None,
    ) -> None:
        """Like `approve`, with the outcome "rejected". The run goes on either way."""
        self._decide(run_id, "rejected", data, step, _key(idempotency_key))

    def _decide(
        self, run_id: RunId, outcome: str, data: object, step: str | None, key: str | None
    ) -> None:
        decision = values.encode({"outcome": outcome, "data": data}, "The decision")
        nonce = payloads.nonce()

        def decide(run: Run) -> None:
            if not signals.is_repeat(run, key):
                signals.decide(run, decision, step, key, nonce)

        self._change(run_id, decide)

    def _post_signal(
        self, run_id: str, name: str, payload: object, key: str | None, connection: object
    ) -> None:
        shelf, now = self._store.through(connection), self._store.clock.now()
        tracked, has_letters = shelf.runs.find(run_id)
        if not (tracked or has_letters):
            raise not_found(run_id)
        if tracked and signals.is_repeat(tracked.run, key):
            return
        encoded = _encoded(name, payload)
        if tracked and not has_letters:
            payloads.check(tracked.run.at(now), name, encoded, self._registry)
        letter = letters.SignalLetter(
            kind="signal", name=name, payload=encoded, idempotency_key=key, sent_at=now
        )
        letters.post(shelf.reader, self._store.database.cipher, run_id, letter)


def _key(given: object) -> str | None:
    return None if given is None else arguments.name(given, "The idempotency key")


def _encoded(name: str, payload: object) -> bytes:
    return values.encode(payload, f"The payload of the signal {name!r}")
