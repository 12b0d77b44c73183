"""What needs the engine's attention, and when."""

import time
from queue import Empty, SimpleQueue

from .attempt import Attempt
from .claims import POLL_SECONDS
from .reports import Report, Timeout
from .residents import Resident, Residents
from .slots import Slots

_LEAST_SECONDS_BETWEEN_CHECKS = 0.05


class Agenda:
    def __init__(self, residents: Residents, slots: Slots) -> None:
        self._residents = residents
        self._slots = slots
        self._inbox: SimpleQueue[Report | None] = SimpleQueue()
        self._is_abandoned = False
        self.due: dict[str, Resident] = {}
        self._later: dict[str, tuple[float, Resident]] = {}
        self._deadlines: dict[Attempt, float] = {}
        self._checked_at = time.monotonic()
        self._check_at = self._checked_at + POLL_SECONDS

    def send(self, report: Report | None) -> None:
        """Any thread may call this. None only wakes the engine."""
        if report and self._is_abandoned:
            report.abandon()
        else:
            self._inbox.put(report)

    def add(self, resident: Resident) -> None:
        self.due[resident.id] = resident
        if self._later:
            self._later.pop(resident.id, None)

    def add_later(self, resident: Resident, seconds: float) -> None:
        self._later[resident.id] = time.monotonic() + seconds, resident

    def remove(self, resident: Resident) -> None:
        self.due.pop(resident.id, None)
        self._later.pop(resident.id, None)

    def time_out(self, attempt: Attempt, seconds: float) -> None:
        self._deadlines[attempt] = time.monotonic() + seconds

    def check_soon(self) -> None:
        """Somewhere an attempt was closed from outside, and it may be one of ours."""
        self._check_at = min(self._check_at, self._checked_at + _LEAST_SECONDS_BETWEEN_CHECKS)
        self.send(None)

    def collect(self, until: float) -> None:
        """Wait till something is due, or till `until`, and take in all that has happened."""
        wait = 0.0
        if not self.due:
            times = [until, self._check_at, *self._deadlines.values()]
            wait = min(times + [at for at, _ in self._later.values()]) - time.monotonic()
        try:
            report = self._inbox.get(timeout=wait) if wait > 0 else None
        except Empty:
            report = None
        self._receive(report)
        for _ in range(self._inbox.qsize()):
            self._receive(self._inbox.get())
        self._follow_the_clock(time.monotonic())

    def abandon_late_reports(self) -> None:
        """The engine has stopped. A handler that outlives it must not wait for an answer."""
        self._is_abandoned = True
        while not self._inbox.empty():
            if report := self._inbox.get():
                report.abandon()

    def _receive(self, report: Report | None) -> None:
        if report is None:
            return
        attempt = report.attempt
        resident = self._residents.take(attempt.run_id)
        resident.reports.append(report)
        self.add(resident)
        if report.is_last:
            resident.attempts.pop(attempt.ticket.token, None)
            resident.share += 1
            self._slots.in_flight -= 1
            self._deadlines.pop(attempt, None)

    def _follow_the_clock(self, now: float) -> None:
        for attempt in [attempt for attempt, at in self._deadlines.items() if at <= now]:
            del self._deadlines[attempt]
            self._receive(Timeout(attempt))
        for resident in [resident for at, resident in self._later.values() if at <= now]:
            self.add(resident)
        if now >= self._check_at:
            self._checked_at, self._check_at = now, now + POLL_SECONDS
            for resident in self._residents.in_hand.values():
                resident.is_stale = True
                self.add(resident)
