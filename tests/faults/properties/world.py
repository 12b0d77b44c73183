"""One scenario, played on the real engine through the public calls."""

from reins import BudgetExceededError, RunStateError, Worker

from .building import Builder, items
from .generators import HOUR
from .ledger import Ledger

_STOPPED = ("paused", "compensating", "completed", "failed", "cancelled")


class World:
    def __init__(self, app, sandbox, scenario):
        self.app = app
        self.sandbox = sandbox
        self.scenario = scenario
        self.ledger = Ledger()
        self.is_queue_paused = False
        self._builder = Builder(app, self.ledger)
        workflow = self._builder.workflow(scenario.plan)
        if scenario.shared_budget:
            app.set_shared_budget("shared", max_cost_units=scenario.shared_budget)
            workflow = workflow.charge_to("shared")
        self.root_id = workflow.dispatch({"items": items(scenario.items)})

    def statuses(self):
        """Oldest first."""
        return [self.app.workflow_status(run.id) for run in self.app.list_workflows()][::-1]

    def account(self, status):
        return self.ledger.account(status.id, self._builder.limits[status.name])

    def play(self, move):
        """Returns whether the workers have had their turn."""
        match move.kind:
            case "work" | "advance":
                self.work(move.value)
                return True
            case "jump":
                self.sandbox.jump(move.value)
            case "queue":
                getattr(self.app, move.value)("default")
                self.is_queue_paused = move.value == "pause_queue"
            case "retry" | "raise_budget":
                self._revive(move)
            case "signal":
                name, size = move.value
                self._send("signal", self._pick(move, has_ended=False), name, {"note": "x" * size})
            case "control":
                self._send(move.value, self._pick(move, has_ended=False))
        return False

    def work(self, seconds=None):
        runs = self.app.list_workflows()
        self.ledger.stopped = {r.id for r in runs if self.is_queue_paused or r.status in _STOPPED}
        Worker(self.app, self.scenario.concurrency).run_until_idle()
        if seconds:
            self.sandbox.advance(seconds)

    def help_along(self, status):
        """Give an unfinished run just what it says it waits for."""
        pending = status.pending
        if pending.kind == "paused":
            self.app.resume(status.id)
        elif pending.kind in ("signal", "decision"):
            command = ("signal", pending.signals[0]) if pending.signals else ("approve",)
            if isinstance(self._send(command[0], status, *command[1:]), BudgetExceededError):
                self._send("cancel", status)
        elif pending.until and pending.until > self.sandbox.now():
            self.sandbox.jump(HOUR)

    def _pick(self, move, *, has_ended):
        statuses = self.statuses()
        fitting = [
            status for status in statuses if status.status.has_ended == has_ended
        ] or statuses
        return fitting[move.run % len(fitting)]

    def _revive(self, move):
        for status in self.statuses():
            if status.status == "failed":
                self.account(status).restart_from(status.budget["cost_units"])
        status = self._pick(move, has_ended=True)
        limit, limits = status.failure and status.failure.limit, self.account(status).limits
        if move.kind == "retry" or limit not in limits:
            self._send("retry", status)
            return
        # Loops and trees would take as long as these allow.
        by = move.value if limit == "max_state_bytes" else min(move.value, 6)
        if not self._send("raise_budget", status, **{limit: limits[limit] + by}):
            limits[limit] += by

    def _send(self, command, status, *args, **kwargs):
        """Returns the refusal, if there is one."""
        before = self.app.workflow_status(status.id).event_version
        try:
            getattr(self.app, command)(status.id, *args, **kwargs)
        except (RunStateError, BudgetExceededError) as error:
            refusal = error
        else:
            return None
        assert self.app.workflow_status(status.id).event_version == before, refusal
        return refusal
