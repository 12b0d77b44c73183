"""An operator's commands. Each is an event that says why."""

from contextlib import suppress

from ..domain import arguments
from ..domain.budget import TREE_LIMITS
from ..domain.commands import children, controls
from ..domain.errors import ArgumentError, RunNotFoundError, RunStateError
from ..domain.ids import RunId
from ..domain.run import Run
from ..domain.status import Status
from . import options
from .core import Core


class Controlling(Core):
    def cancel(self, run_id: RunId, reason: str = "") -> None:
        """Stop a run and all its descendants. Steps that have a compensation are undone first."""
        reason = arguments.reason(reason)
        run = self._change(run_id, lambda run: controls.cancel(run, reason))
        # That commit also left this as due work, so a crash here leaves no descendant running.
        seen: set[str] = set()
        # A descendant may start more runs just before it is reached, hence the second look.
        while unseen := [row for row in self._descendants(run) if row[0] not in seen]:
            for descendant_id, status in unseen:
                seen.add(descendant_id)
                if not status.has_ended:
                    self._change(descendant_id, lambda child: controls.cancel_with(child, run.id))

    def pause(self, run_id: RunId, reason: str = "") -> None:
        """Start nothing more. Handlers that are running finish, and signals are kept."""
        reason = arguments.reason(reason)
        self._change(run_id, lambda run: controls.pause(run, reason))

    def resume(self, run_id: RunId, reason: str = "") -> None:
        """Let a paused run go on."""
        reason = arguments.reason(reason)
        self._require_its_shared_budget(self._load(run_id))
        self._change(run_id, lambda run: controls.resume(run, reason))

    def retry(self, run_id: RunId, reason: str = "") -> None:
        """Give a failed run fresh attempts, and likewise the failed children that it waits for."""
        reason, run = arguments.reason(reason), self._load(run_id)
        controls.check_retry(run)
        self._require_its_shared_budget(run)
        # Children go first, or their parent would hear again that they had failed.
        for descendant_id in reversed(self._failed_beneath(run)):
            with suppress(RunStateError):  # Its parent will then fail again, and say why.
                self._change(descendant_id, lambda child: controls.retry(child, reason))
        self._change(run.id, lambda run: controls.retry(run, reason))

    def raise_budget(self, /, run_id: RunId, reason: str = "", **limits: int) -> None:
        """Record higher limits. A run that failed on one of them goes on from where it stopped."""
        reason, limits = arguments.reason(reason), options.limits(limits)
        if not limits:
            raise ArgumentError("Name at least one limit to raise, such as max_cost_units.")
        self._require_its_shared_budget(self._load(run_id))
        run = self._change(run_id, lambda run: controls.raise_budget(run, limits, reason))
        if tree_limits := limits.keys() & TREE_LIMITS:
            self._continue_tree(run, tree_limits, reason)

    def _require_its_shared_budget(self, run: Run) -> None:
        """An imported run may name one that this database lacks, and would go on with no cap."""
        self._catalog.require_shared_budget(run.progress.origin.routing.charge_to)

    def _continue_tree(self, head: Run, limits: set[str], reason: str) -> None:
        """Retry the runs that these limits stopped, and the parents that failed with them."""
        revived: set[str] = set()

        def revive(run: Run) -> None:
            failure = run.progress.failure
            if failure and (failure.limit in limits or revived & {*children.outstanding(run)}):
                controls.retry(run, reason)
                revived.add(run.id)

        for run_id, status in reversed([(head.id, head.status), *self._descendants(head)]):
            if status is Status.FAILED:
                with suppress(RunStateError):
                    self._change(run_id, revive)

    def _failed_beneath(self, run: Run) -> list[str]:
        """Parents come before their children."""
        found, waiting = {run.id: None}, [run]
        while waiting:
            for child_id in children.outstanding(waiting.pop()):
                with suppress(RunNotFoundError):
                    if (
                        child_id not in found
                        and (child := self._load(child_id)).status is Status.FAILED
                    ):
                        found[child_id] = None
                        waiting.append(child)
        return list(found)[1:]

    def _descendants(self, run: Run) -> list[tuple[str, Status]]:
        """Parents come before their children."""
        rows = self._store.database.fetch("descendants", id=run.id)
        return [(run_id, Status(status)) for run_id, _, status in rows]
