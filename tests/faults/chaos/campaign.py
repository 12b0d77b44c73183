"""One stage from start to end: load, faults, calm, the audit, and a purge of it all."""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from reins import Reins

from . import retention, shared_budgets, workload
from .crew import Crew
from .faults import Faults
from .invariants import Audit, differences
from .stages import Menu, Stage

PATIENCE_SECONDS = 60
"""With no new step for so long, the deployment has not recovered."""
UNFINISHED = ("running", "waiting_for_signal", "waiting_for_workflows", "compensating")


@dataclass
class Outcome:
    faults: Counter[str] = field(default_factory=Counter)
    figures: Counter[str] = field(default_factory=Counter)
    breaches: list[str] = field(default_factory=list)


class Campaign:
    def __init__(self, stage: Stage, faults: int, steps: int, seed: int, bug: str | None) -> None:
        self._stage, self._bug = stage, bug
        self._fault_count, self._step_count = faults, steps
        self._chance = random.Random(seed)
        self._outcome = Outcome()

    def run(self) -> Outcome:
        began, stage, outcome = datetime.now(UTC), self._stage, self._outcome
        with Reins(stage.safe_url, encryption_key=stage.keys) as app:
            # About half of what the metered runs would like to spend.
            app.set_shared_budget(workload.TENANT, 10 + self._step_count // 40)
            shared_budgets.set_up(app)
            with Crew(stage.url, stage.keys, stage.clients, self._bug) as self._crew:
                self._faults = Faults(self._crew, self._chance)
                try:
                    self._strike_all(stage.menu(self._crew, self._faults))
                    self._calm_down(app)
                except AssertionError as error:
                    outcome.breaches.append(f"workers recover on their own: {error}")
            notes = self._crew.ledger.notes
            outcome.breaches += [text for (text,) in notes["complaint"]]
            audit = Audit(app, notes, began)
            outcome.breaches += audit.breaches()
            if not outcome.breaches:
                outcome.breaches += (f"retention: {breach}" for breach in self._clear(app))
        outcome.figures.update(
            {
                "runs": len(audit.runs),
                "steps": audit.event_counts["StepCompleted"],
                "signals": audit.event_counts["Signaled"],
                "streams followed": len(notes["screen"]),
                "attempts lost": audit.attempts_lost,
            }
        )
        return outcome

    def _strike_all(self, menu: Menu) -> None:
        """Steps go on between any two faults. Each kind strikes once before any is repeated."""
        struck, ledger = self._outcome.faults, self._crew.ledger
        while left := self._fault_count - struck.total():
            share = max((self._step_count - ledger.steps) // left, 20)
            self._await_steps(ledger.steps + share)
            names = [name for name in menu if name not in struck] or list(menu)
            (name,) = self._chance.choices(names, [menu[name][0] for name in names])
            if menu[name][1]():
                struck[name] += 1
        self._await_steps(self._step_count)

    def _calm_down(self, app: Reins) -> None:
        url = self._stage.safe_url

        def has_all_ended() -> bool:
            return not any(list(app.list_workflows(status=each, limit=1)) for each in UNFINISHED)

        self._await(lambda: not self._faults.give_cures(), "the last fault to pass")
        self._crew.wind_down()
        self._await(lambda: not self._crew.is_rekeying(), "the rotation of the key")
        self._await(self._crew.has_sent_all, "the clients to finish")
        self._await(lambda: not self._crew.has_forks(), "the forked children to finish")
        app.top_up(shared_budgets.USER, 10**6)  # Or what it holds back would wait for an hour.
        self._await(has_all_ended, "every run to end", interval=0.2)
        self._await(lambda: not shared_budgets.is_top_up_under_way(url), "the last top-up")
        self._await(has_all_ended, "the runs that it continued", interval=0.2)

    def _clear(self, app: Reins) -> Iterator[str]:
        stage, before = self._stage, retention.sums(app)
        app.set_retention(retention.SECONDS)
        with Crew(stage.url, stage.keys, 0, self._bug) as crew:
            menu, since = stage.menu(crew, Faults(crew, self._chance)), time.monotonic()
            names, least = [name for name in retention.FAULTS if name in menu], math.inf
            while left := app.count_workflows():
                if left < least:
                    least, since = left, time.monotonic()
                    _, strike = menu[self._chance.choice(names)]
                    self._outcome.figures["faults while purging"] += strike()
                elif time.monotonic() > since + PATIENCE_SECONDS:
                    yield f"{left} runs stay"
                    break
                time.sleep(0.2)
        yield from (text for (text,) in crew.ledger.notes["complaint"])
        yield from retention.breaches(app, before)
        yield from differences(app)

    def _await_steps(self, count: int) -> None:
        self._await(lambda: self._crew.ledger.steps >= count, f"step {count}")

    def _await(self, condition: Callable[[], bool], what: str, interval: float = 0.01) -> None:
        steps, since = -1, 0.0
        while not condition():
            self._faults.give_cures()
            self._crew.require_no_exit()
            if self._crew.ledger.steps != steps:
                steps, since = self._crew.ledger.steps, time.monotonic()
            if time.monotonic() > since + PATIENCE_SECONDS:
                self._crew.print_stacks()
                raise AssertionError(f"Nothing moved for {PATIENCE_SECONDS} s, before {what}.")
            time.sleep(interval)
