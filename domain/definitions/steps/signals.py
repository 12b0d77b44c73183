"""The steps that wait for word from outside."""

from datetime import datetime, timedelta
from typing import ClassVar, Literal

from ...status import Pending, Status
from ...values import cbor, codec, notes
from ...values.state import Update
from .base import Done, Step
from .view import RunView, StepProgress

DECISION = "reins:decision"
"""The name of the signal that carries a decision. Only `approve` and `reject` send it."""


class SignalWait(Step):
    status: ClassVar[Status] = Status.WAITING_FOR_SIGNAL

    result_key: str | None = None
    timeout: float | None = None
    on_timeout: str | None = None

    def signal_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def take(self, payloads: dict[str, bytes]) -> Done | None:
        """The step's end, given the next payload of each signal that came in time, oldest first."""
        raise NotImplementedError

    def jump_targets(self) -> tuple[str, ...]:
        return (self.on_timeout,) if self.on_timeout else ()

    def due_at(self, progress: StepProgress) -> datetime | None:
        return (
            None if self.timeout is None else progress.entered_at + timedelta(seconds=self.timeout)
        )

    def outcome(self, progress: StepProgress, run: RunView, now: datetime) -> Done | None:
        closes_at = self.due_at(progress)
        oldest = sorted(
            (run.signals[name][0], name) for name in self.signal_names() if name in run.signals
        )
        in_time = {
            name: signal.payload
            for signal, name in oldest
            if closes_at is None or signal.received_at <= closes_at
        }
        if in_time and (done := self.take(in_time)):
            return done
        if closes_at is None or now < closes_at:
            return None
        if self.on_timeout:
            return Done(Update(next_step=self.on_timeout))
        raise self.failed("signal_timeout", f"{self.name!r} timed out after {self.timeout:g} s.")

    def pending(self, progress: StepProgress, run: RunView) -> Pending:
        missing = tuple(name for name in self.signal_names() if name not in run.signals)
        message = f"Waiting for the signal {self.listed(missing)}."
        return Pending("signal", message, until=self.due_at(progress), signals=missing)

    def listed(self, names: tuple[str, ...]) -> str:
        return " and ".join(map(repr, names))


class WaitForSignal(SignalWait):
    kind: Literal["wait_for_signal"]
    signal: str
    payload_schema: str | None = None
    """The JSON Schema of the payload's model, for senders that do not have its class."""
    payload_rules: str | None = None
    """The same with what JSON Schema cannot say, such as aliases. It is no part of the hash."""

    def signal_names(self) -> tuple[str, ...]:
        return (self.signal,)

    def take(self, payloads: dict[str, bytes]) -> Done:
        payload = payloads[self.signal]
        if self.result_key:
            return Done(Update({self.result_key: payload}), (self.signal,))
        what = f"The payload of the signal {self.signal!r}"
        return Done(
            Update.of_data(codec.decode(payload), what, notes.notes_of(payload)), (self.signal,)
        )


class WaitForSignals(SignalWait):
    kind: Literal["wait_for_signals"]
    signals: tuple[str, ...]
    mode: Literal["all", "any"] = "all"

    def signal_names(self) -> tuple[str, ...]:
        return self.signals

    def take(self, payloads: dict[str, bytes]) -> Done | None:
        names = self.signals if self.mode == "all" else (next(iter(payloads)),)
        if len(payloads) < len(names):
            return None
        taken = {name: payloads[name] for name in names}
        put = {self.result_key: cbor.mapping(taken)} if self.result_key else taken
        return Done(Update(put), names)

    def listed(self, names: tuple[str, ...]) -> str:
        return super().listed(names) if self.mode == "all" else " or ".join(map(repr, names))


class WaitForDecision(SignalWait):
    kind: Literal["wait_for_decision"]
    result_key: str = "decision"

    def signal_names(self) -> tuple[str, ...]:
        return (DECISION,)

    def take(self, payloads: dict[str, bytes]) -> Done:
        return Done(Update({self.result_key: payloads[DECISION]}), (DECISION,))

    def pending(self, progress: StepProgress, run: RunView) -> Pending:
        message = f"Waiting for a decision at {self.name!r}: approve or reject."
        return Pending("decision", message, until=self.due_at(progress))
