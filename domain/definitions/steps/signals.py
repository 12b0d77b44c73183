"""The steps that wait for word from outside."""

from datetime import datetime, timedelta
from typing import ClassVar, Literal

from ...status import Pending, Status
from ...values import cbor, codec, notes
from ...values.state import Update
from .base import Done, Step
from .view import RunView, Signal, StepProgress

DECISION = "reins:decision"
"""The name of the signal that carries a decision. Only `approve` and `reject` send it."""

ABOUT = "about"
"""In code, the key under which a gate's input has what is to be decided."""


class SignalWait(Step):
    status: ClassVar[Status] = Status.WAITING_FOR_SIGNAL

    result_key: str | None = None
    timeout: float | None = None
    on_timeout: str | None = None

    def signal_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def take(self, payloads: dict[str, bytes]) -> Done:
        """The step's end, given the payloads of as many signals as it needs."""
        raise NotImplementedError

    def jump_targets(self) -> tuple[str, ...]:
        return (self.on_timeout,) if self.on_timeout else ()

    def due_at(self, progress: StepProgress) -> datetime | None:
        return (
            None if self.timeout is None else progress.entered_at + timedelta(seconds=self.timeout)
        )

    def signals_needed(self) -> int:
        return 1

    def ends_at(self, progress: StepProgress, run: RunView) -> datetime | None:
        if arrivals := self._arrivals(progress, run):
            return max(signal.received_at for signal in arrivals.values())
        return super().ends_at(progress, run)

    def _arrivals(self, progress: StepProgress, run: RunView) -> dict[str, Signal]:
        """The signals that end the wait, if enough of them came in time."""
        if not run.signals:
            return {}
        closes_at, needed = self.due_at(progress), self.signals_needed()
        oldest = sorted(
            (run.signals.oldest(name), name) for name in self.signal_names() if name in run.signals
        )
        in_time = {
            name: signal
            for signal, name in oldest[:needed]
            if closes_at is None or signal.received_at <= closes_at
        }
        return in_time if len(in_time) == needed else {}

    def outcome(self, progress: StepProgress, run: RunView, now: datetime) -> Done | None:
        if arrivals := self._arrivals(progress, run):
            return self.take({name: signal.payload for name, signal in arrivals.items()})
        closes_at = self.due_at(progress)
        if closes_at is None or now < closes_at:
            return None
        if self.on_timeout:
            return Done(Update(next_step=self.on_timeout))
        raise self.failed("signal_timeout", f"{self.name!r} timed out after {self.timeout:g} s.")

    def pending(self, progress: StepProgress, run: RunView) -> Pending:
        missing = tuple(name for name in self.signal_names() if name not in run.signals)
        if not missing:  # It was asked for after its signals came, and has yet to be looked at.
            return super().pending(progress, run)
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
    expects_reply: bool = False
    """In code: it is a `receive`."""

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

    def signals_needed(self) -> int:
        return len(self.signals) if self.mode == "all" else 1

    def take(self, payloads: dict[str, bytes]) -> Done:
        names = tuple(name for name in self.signals if name in payloads)
        taken = {name: payloads[name] for name in names}
        put = {self.result_key: cbor.mapping(taken)} if self.result_key else taken
        return Done(Update(put), names)

    def listed(self, names: tuple[str, ...]) -> str:
        return super().listed(names) if self.mode == "all" else " or ".join(map(repr, names))


class WaitForDecision(SignalWait):
    kind: Literal["wait_for_decision"]
    result_key: str = "decision"

    def begins_with_a_worker(self) -> bool:
        return True  # Nobody can answer a gate that is not open.

    def signal_names(self) -> tuple[str, ...]:
        return (DECISION,)

    def take(self, payloads: dict[str, bytes]) -> Done:
        return Done(Update({self.result_key: payloads[DECISION]}), (DECISION,))

    def outcome(self, progress: StepProgress, run: RunView, now: datetime) -> Done | None:
        """A decision is its gate's one output. In release 0.1 it was a signal like any other."""
        if progress.outputs:
            return Done(Update({self.result_key: progress.outputs[0]}))
        return super().outcome(progress, run, now)

    def pending(self, progress: StepProgress, run: RunView) -> Pending:
        message = f"Waiting for a decision at {self.name!r}: approve or reject."
        return Pending("decision", message, until=self.due_at(progress))
