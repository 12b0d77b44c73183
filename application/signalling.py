"""Sending signals and decisions."""

import secrets

from ..domain import arguments, values
from ..domain.commands import signals
from ..domain.ids import RunId
from ..domain.run import Run
from . import payloads, step_fields
from .core import Core

_NONCE_BITS = 32


class Signalling(Core):
    def signal(
        self, run_id: RunId, name: str, payload: object = None, idempotency_key: str | None = None
    ) -> None:
        """Record one signal. An early one is kept until a wait uses it.

        If it would end a wait and so break a budget, this raises and nothing is recorded.
        """
        name, key = step_fields.signal_name(name), idempotency_key
        key = None if key is None else arguments.name(key, "The idempotency key")

        def send(run: Run) -> None:
            if not signals.is_repeat(run, key):
                encoded = values.encode(payload, f"The payload of the signal {name!r}")
                signals.require_listening(run)
                payloads.check(run, name, encoded, self._registry)
                signals.signal(run, name, encoded, key, secrets.randbits(_NONCE_BITS))

        self._change(run_id, send)

    def approve(self, run_id: RunId, data: object = None, *, step: str | None = None) -> None:
        """Decide the open `wait_for_decision`. Give `step` to be sure of which one it is."""
        self._decide(run_id, "approved", data, step)

    def reject(self, run_id: RunId, data: object = None, *, step: str | None = None) -> None:
        """Like `approve`, with the outcome "rejected". The run goes on either way."""
        self._decide(run_id, "rejected", data, step)

    def _decide(self, run_id: RunId, outcome: str, data: object, step: str | None) -> None:
        decision = values.encode({"outcome": outcome, "data": data}, "The decision")
        nonce = secrets.randbits(_NONCE_BITS)
        self._change(run_id, lambda run: signals.decide(run, decision, step, nonce))
