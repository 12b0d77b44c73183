"""The commits that a worker has in flight, and the decisions that wait to be sent.

Small writes go together, a round's at a time. Large ones go apart, one commit after another.
"""

from bisect import insort
from collections import Counter
from collections.abc import Collection
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from ...domain.budgets.meters import Reading
from ...infrastructure.commit import writer
from ...infrastructure.commit.writer import Verdict
from ...infrastructure.projections import meter_table
from ...infrastructure.store import Store
from .background import Background
from .backpressure import place_in_line
from .decisions import Decision

_LEAST_WRITES_WORTH_A_THREAD = 4
_MARGIN = 4
"""A meter is far from its limit if it has room for so many times what is being committed."""

Verdicts = list[tuple[Decision, Verdict]]


class _Commit(NamedTuple):
    decisions: list[Decision]
    verdicts: Future[Verdicts]


class CommitPipeline:
    def __init__(self, store: Store, background: Background) -> None:
        self._writer = store.writer
        self._database = store.database
        self._is_near_a_limit = False
        self._depth = store.database.commits_at_once
        self._background = background
        self._unsent: list[Decision] = []
        self._unsent_large: list[Decision] = []
        self._small: tuple[_Commit, ...] = ()
        self._large: _Commit | None = None
        self._verdicts: Verdicts = []

    @property
    def is_busy(self) -> bool:
        """Whether small writes are in flight."""
        return bool(self._small)

    @property
    def is_full(self) -> bool:
        return len(self._small) >= self._depth

    @property
    def is_empty(self) -> bool:
        return not (self._unsent or self._unsent_large or self._small or self._large)

    @property
    def can_send(self) -> bool:
        return bool((self._unsent and not self.is_full) or (self._unsent_large and not self._large))

    def has_room_for_large(self) -> bool:
        """Whether the next large commit could take more."""
        weights = (writer.weight_of(decision.write) for decision in self._unsent_large)
        return sum(weights) < writer.MAX_BATCH_BYTES

    def add(self, decision: Decision) -> None:
        if writer.is_large(decision.write):
            insort(self._unsent_large, decision, key=_place_of)
        else:
            self._unsent.append(decision)

    def send(self, *, is_idle: bool) -> None:
        """An engine with little to commit and nothing else to do waits for the commit itself."""
        if self._unsent and not self.is_full:
            decisions, self._unsent = self._unsent, []
            count = sum([bool(decision.write.rows) for decision in decisions])
            is_lone = is_idle and not self._small and count < _LEAST_WRITES_WORTH_A_THREAD
            if is_lone or not count or self._depth == 1:
                self._verdicts += self._commit(decisions)
            else:
                self._small += (self._start(decisions),)
        if self._unsent_large and not self._large:
            self._large = self._start(self._next_large())

    def take_verdicts(self) -> Verdicts:
        verdicts, self._verdicts = self._verdicts, []
        for commit in self._small:
            if commit.verdicts.done():
                self._small = tuple(other for other in self._small if other is not commit)
                verdicts += commit.verdicts.result()
        if (large := self._large) and large.verdicts.done():
            self._large = None
            verdicts += large.verdicts.result()
        return verdicts

    def read_meters(self, names: Collection[str]) -> dict[str, Reading]:
        """Near a limit, this waits to see the worker's own small writes. Any thread may call it."""
        self._wait_for_lines(names)
        drawn = Counter[str]()
        commits: dict[Future[Verdicts], None] = {}
        for commit in self._small:
            for decision in () if commit.verdicts.done() else commit.decisions:
                for row in decision.write.rows.get("draws", ()):
                    if row["meter"] in names:
                        drawn[row["meter"]] += (
                            abs(row["spent"]) + abs(row["reserved"]) + abs(row["held"])
                        )
                        commits[commit.verdicts] = None

        def read() -> dict[str, Reading]:
            found = meter_table.read_readings(self._database, names)
            if drawn:
                self._is_near_a_limit = not all(
                    found[name].is_unmoved_by(_MARGIN * amount) for name, amount in drawn.items()
                )
            return found

        if not self._is_near_a_limit:
            found = read()
            if not self._is_near_a_limit:
                return found
        for verdicts in commits:
            verdicts.result()
        return read()

    def wait_for_all(self) -> None:
        for commit in filter(None, (*self._small, self._large)):
            commit.verdicts.result()

    def _wait_for_lines(self, names: Collection[str]) -> None:
        """Or a later hold would not see those that this worker is putting in line."""
        for commit in self._small:
            for decision in () if commit.verdicts.done() else commit.decisions:
                rows = decision.write.rows.get("waiting_holds")
                if rows and any(row["meter"] in names for row in rows):
                    commit.verdicts.result()

    def _next_large(self) -> list[Decision]:
        waiting = self._unsent_large
        decisions = [waiting.pop(0)]
        room = writer.MAX_BATCH_BYTES - writer.weight_of(decisions[0].write)
        while waiting and (room := room - writer.weight_of(waiting[0].write)) >= 0:
            decisions.append(waiting.pop(0))
        return decisions

    def _start(self, decisions: list[Decision]) -> _Commit:
        return _Commit(decisions, self._background.start(partial(self._commit, decisions)))

    def _commit(self, decisions: list[Decision]) -> Verdicts:
        writes = [decision.write for decision in decisions if decision.write.rows]
        verdicts = iter(self._writer.commit_each(writes) if writes else ())
        return [(each, next(verdicts) if each.write.rows else None) for each in decisions]


def _place_of(decision: Decision) -> float:
    return place_in_line(decision.made_at, writer.weight_of(decision.write))
