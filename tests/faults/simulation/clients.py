"""Callers, who send commands at random and note what they were told."""

from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from reins import ArgumentError, BudgetExceededError, DatabaseUnavailableError, RunStateError
from reins.domain.run.status_report import status_of
from reins.infrastructure.database.wakeups import WORK

from . import invoices, shared_budgets
from .ledger import Command
from .stand_ins import START
from .tenants import TENANTS
from .workflows import SIGNALS

_REFUSALS = (RunStateError, BudgetExceededError)


class Client:
    def __init__(self, world, app):
        self._world = world
        self._app = app
        self._chance = world.chance

    def act(self, *, must_dispatch):
        unfinished = self._world.observer.unfinished()
        with suppress(DatabaseUnavailableError, *_REFUSALS):
            if must_dispatch or not self._world.observer.runs:
                self._dispatch()
            elif self._world.ledger.spends and self._chance.random() < 0.25:
                invoices.correct_a_hold(self._world, self._app)
            elif unfinished and self._chance.random() < 0.5:
                self._signal(self._chance.choice(unfinished).id, self._chance.choice(SIGNALS))
            else:
                self._control(self._chance.choice([*self._world.observer.runs.values()]))

    def top_up_what_stopped_runs(self):
        failures = [run.progress.failure for run in self._world.observer.runs.values()]
        for name in sorted({f.owner for f in failures if f and f.owner in shared_budgets.NAMES}):
            with suppress(DatabaseUnavailableError):
                shared_budgets.top_up(self._world, self._app, name)

    def help_along(self, run):
        """Give a run just what it says that it waits for."""
        if (pending := status_of(run).pending) is None:
            return
        with suppress(RunStateError):
            try:
                if pending.kind == "paused":
                    self._app.resume(run.id)
                elif pending.kind == "decision":
                    self._app.approve(run.id)
                elif pending.kind == "signal":
                    self._signal(run.id, pending.signals[0], may_post=False)
            except BudgetExceededError:
                self._app.cancel(run.id)

    def _dispatch(self):
        chance = self._chance
        command = Command("dispatch", chance.choice((None, None, "first", "first", "second")))
        items = [{"id": f"child-{at}"} for at in range(chance.choice((0, 1, 2, 2, 2, 3, 3, 4)))]
        state = {"command": self._world.ledger.note_command(command), "items": items}
        workflow = chance.choice(self._world.workflows)
        options = {"tenant": chance.choice(TENANTS), "priority": int(chance.random() < 0.1)}
        if chance.random() < 0.1:
            seconds = START + self._world.scheduler.now + chance.choice((-1, 0.05, 0.8))
            options["start_at"] = datetime.fromtimestamp(seconds, UTC)
        with self._sending(command, may_post=True) as connection:
            command.run_id = self._app.dispatch(
                workflow, state, command.key, connection=connection, **options
            )

    def _signal(self, run_id, name, *, may_post=True):
        key = self._chance.choice((None, None, "first", "second")) if may_post else None
        command = Command("signal", key, run_id)
        payload = {"command": self._world.ledger.note_command(command)}
        with self._sending(command, may_post=may_post) as connection:
            self._app.signal(run_id, name, payload, key, connection=connection)

    @contextmanager
    def _sending(self, command, *, may_post):
        """Yields the connection of the caller's own transaction, or None."""
        connection = None
        if may_post and self._chance.random() < 0.3:
            self._world.scheduler.require_alive()
            (connection := self._world.disk.connection).execute("BEGIN IMMEDIATE")
        try:
            yield connection
        except _REFUSALS:
            command.answer = "refused"
            raise
        else:
            command.answer = "refused" if connection and self._chance.random() < 0.2 else "accepted"
        finally:
            if connection:
                connection.execute("COMMIT" if command.answer == "accepted" else "ROLLBACK")
                self._world.broadcast(WORK, None)

    def _control(self, run):
        app, chance, failure = self._app, self._chance, run.progress.failure
        if run.has_ended and failure and failure.limit in run.progress.budget.limits:
            with suppress(ArgumentError):  # Another caller has raised it further.
                app.raise_budget(run.id, **{failure.limit: failure.needed + chance.randint(0, 4)})
        elif (stack := run.progress.origin.shared_budgets) and chance.random() < 0.4:
            is_stopped_by_one = failure and failure.owner in stack
            shared_budgets.top_up(
                self._world, app, failure.owner if is_stopped_by_one else stack[-1]
            )
        elif run.has_ended and chance.random() < 0.8:
            app.retry(run.id)
        elif (luck := chance.random()) < 0.25:
            app.cancel(run.id)
            self._world.ledger.cancelled.add(run.id)
        elif luck < 0.75:
            chance.choice((app.pause, app.pause, app.resume, app.approve, app.reject))(run.id)
        elif luck < 0.9:
            chance.choice((app.pause_queue, app.resume_queue))("default")
        else:
            shared_budgets.raise_a_limit(app, chance.choice(shared_budgets.NAMES), 3)
