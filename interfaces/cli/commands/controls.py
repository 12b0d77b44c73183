"""`reins workflow cancel | pause | resume | retry`, for runs chosen by id or by filter."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Literal

import typer

from ....application.reins import Reins, runtime_of
from ....domain import arguments
from ....domain.commands import controls
from ....domain.errors import DatabaseUnavailableError, ReinsError, RunStateError
from ....domain.status import UNFINISHED, Status
from ...text import counted
from .. import terminal
from ..databases import Db, connect, full_id
from ..filters import Filters
from ..options import Reason

Outcome = Literal["done", "overtaken", "refused"]


@dataclass(frozen=True)
class Control:
    verb: str
    """Also the name of the app's call, and of the domain's."""
    past: str
    applies_to: frozenset[Status]
    """A filter chooses only among these, so that `--name` alone is enough."""

    def apply(self, app: Reins, run_id: str, reason: str, *, dry_run: bool) -> None:
        if dry_run:  # The real decision, on a copy that is never saved.
            getattr(controls, self.verb)(
                runtime_of(app).load(run_id).copy().at(runtime_of(app).clock.now()), reason
            )
            terminal.say(run_id)
        else:
            getattr(app, self.verb)(run_id, reason)


def _command(control: Control, summary: str) -> Callable[..., None]:
    def command(
        filters: Filters,
        context: typer.Context,
        runs: Annotated[
            list[str] | None, typer.Argument(metavar="ID", help="Or give filters.")
        ] = None,
        limit: Annotated[
            int | None, typer.Option(min=0, metavar="N", help="Only the newest N that match.")
        ] = None,
        reason: Reason = "",
        dry_run: Annotated[
            bool, typer.Option("--dry-run", help="List the runs, and change nothing.")
        ] = False,
        db: Db = None,
    ) -> None:
        if bool(runs) != filters.is_empty:
            context.fail("Give either ids or filters, such as --name.")
        reason = arguments.reason(reason)
        with connect(db) as app:
            if runs:
                chosen = list(dict.fromkeys(full_id(app, run) for run in runs))[:limit]
            else:
                fitting = (run.id for run in filters.runs(app) if run.status in control.applies_to)
                # Parents go first: one that saw its child cancelled would fail instead.
                chosen = list(islice(fitting, limit and arguments.count(limit, "--limit")))[::-1]
            if runs and len(chosen) == 1:
                control.apply(app, chosen[0], reason, dry_run=dry_run)
                _report(control, f"run {chosen[0]}", dry_run=dry_run)
            else:
                _apply_to_all(app, control, chosen, reason, dry_run=dry_run, is_filtered=not runs)

    command.__doc__ = summary
    return command


def _apply_to_all(
    app: Reins,
    control: Control,
    run_ids: list[str],
    reason: str,
    *,
    dry_run: bool,
    is_filtered: bool,
) -> None:
    def attempt(run_id: str) -> Outcome:
        try:
            control.apply(app, run_id, reason, dry_run=dry_run)
        except DatabaseUnavailableError:
            raise
        except ReinsError as error:
            may_have_moved = is_filtered and isinstance(error, RunStateError)
            if may_have_moved and runtime_of(app).load(run_id).status not in control.applies_to:
                return "overtaken"
            terminal.complain(str(error))
            return "refused"
        return "done"

    outcomes: Counter[Outcome] = Counter()
    try:
        with terminal.progress(run_ids, control.verb) as tracked:
            outcomes.update(map(attempt, tracked))
    finally:  # After Ctrl-C or an outage too, it matters how far this got.
        others = {
            "overtaken": "had changed meanwhile, with a parent or by themselves",
            "refused": "refused",
        }
        parts = [f"{n:,} {others[kind]}" for kind, n in outcomes.items() if kind != "done"]
        subject = "; ".join([counted(outcomes["done"], "run"), *parts])
        _report(control, subject, dry_run=dry_run)
    if outcomes["refused"]:
        raise typer.Exit(1)


def _report(control: Control, subject: str, *, dry_run: bool) -> None:
    if dry_run:
        terminal.note(f"Would {control.verb} {subject}.")
    else:
        terminal.say(f"{control.past} {subject}.")


cancel = _command(
    Control("cancel", "Cancelled", UNFINISHED), "Stop runs for good, with their descendants."
)
pause = _command(
    Control("pause", "Paused", UNFINISHED - {Status.PAUSED}), "Have runs start nothing more."
)
resume = _command(
    Control("resume", "Resumed", frozenset({Status.PAUSED})), "Let paused runs go on."
)
retry = _command(
    Control("retry", "Retried", frozenset({Status.FAILED})), "Give failed runs fresh attempts."
)
