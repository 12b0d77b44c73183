"""`reins verify`, `reins projections rebuild`, `reins rekey` and `reins purge`."""

from collections import Counter
from datetime import datetime
from typing import Annotated

import typer

from ....application.reins import Reins, runtime_of
from ....domain.errors import DatabaseError, ReinsError
from ....infrastructure.maintenance import purging, rebuilding, verifying
from ....infrastructure.maintenance.checks.findings import LOG, Difference, Finding
from ....infrastructure.maintenance.rekeying import Rekeying
from ....infrastructure.statistics import counting
from ...text import counted
from .. import terminal
from ..databases import Db, connect, full_id
from ..filters import read_time
from ..options import AsJson
from ..terminal import Styled

_MOST_LISTED = 1000


def verify(as_json: AsJson = False, db: Db = None) -> None:
    """Compare every table with a replay of the events. Workers can carry on meanwhile."""
    listed, by_table, events = list[Difference](), Counter[str](), 0

    def report(finding: Finding) -> None:
        for difference in finding.differences:
            by_table[difference.table] += 1
            if len(listed) < _MOST_LISTED or difference.table == LOG:
                listed.append(difference)

    def advance(done: int, total: int) -> None:
        nonlocal events
        show(done, events := total)

    with connect(db) as app, terminal.progress_bar("replay") as show:
        verifying.examine(runtime_of(app).store, report, advance)
    if as_json:
        found = [difference._asdict() for difference in listed]
        terminal.as_json({"events": events, "counts": by_table, "differences": found})
    else:
        terminal.table([table, subject, Styled(detail, "red")] for table, subject, detail in listed)
    if by_table:
        raise ReinsError(_verdict(by_table))
    if not as_json:
        terminal.say(f"Replayed {counted(events, 'event')}: every table agrees with them.")


def rebuild(db: Db = None) -> None:
    """Rebuild the tables from the events. Workers can carry on meanwhile."""

    def complain(difference: Difference) -> None:
        terminal.note("  ".join(difference))

    with connect(db) as app:
        with terminal.progress_bar("replay") as show:
            outcome = rebuilding.rebuild(runtime_of(app).store, complain, show)
        with terminal.progress_bar("count") as show:
            counting.catch_up(runtime_of(app).store, progress=show)
    terminal.table([table, counted(n, "row")] for table, n in sorted(outcome.repaired.items()))
    if outcome.left:
        raise ReinsError(f"{counted(outcome.left, 'difference')} could not be put right.")
    repaired = counted(outcome.repaired.total(), "row")
    terminal.say(f"Rebuilt the tables: {repaired} had to be changed.")


def rekey(db: Db = None) -> None:
    """Encrypt all that is stored with the first key of $REINS_ENCRYPTION_KEY, as in NEW,OLD.

    Workers can carry on meanwhile. If it is interrupted, run it again.
    """

    def explain() -> None:
        terminal.note("Waiting for a transaction that was open before the other keys were retired.")

    with connect(db) as app, terminal.progress_bar("rekey") as show:
        outcome = Rekeying(runtime_of(app).database, lambda done: show(done, None)).run(explain)
    terminal.table([table, counted(n, "row")] for table, n in sorted((+outcome.rewritten).items()))
    for table, n in sorted((+outcome.unreadable).items()):
        terminal.note(f"No key opens {counted(n, 'row')} of {table}. Look with: reins verify")
    rewritten = counted(outcome.rewritten.total(), "row")
    terminal.say(f"Rewrote {rewritten}. Only the first key is needed from now on.")


def purge(
    context: typer.Context,
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="ID", help="Or give --older-than.")
    ] = None,
    older_than: Annotated[
        datetime | None,
        typer.Option(
            metavar="TIME",
            parser=read_time,
            help="Every tree of runs that ended before then: 30d, or ISO 8601 (UTC).",
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the runs, and change nothing.")
    ] = False,
    db: Db = None,
) -> None:
    """Erase ended runs with their descendants, for good. What they spent stays counted."""
    if bool(runs) == (older_than is not None):
        context.fail("Give either ids or --older-than.")
    tally = Counter[str]()
    with connect(db) as app:
        try:
            if older_than:
                _purge_old(app, older_than, tally, dry_run=dry_run)
            else:
                _purge_named(app, [full_id(app, run) for run in runs or ()], tally, dry_run=dry_run)
        finally:  # After Ctrl-C or an outage too, it matters how far this got.
            if tally["purged"] or older_than:
                _report(tally, dry_run=dry_run)
    if tally["damaged"]:
        raise typer.Exit(1)


def _purge_named(app: Reins, run_ids: list[str], tally: Counter[str], *, dry_run: bool) -> None:
    """All are checked before the first goes. A parent's id sorts first, and takes its children."""
    store, seen = runtime_of(app).store, set[str]()
    runtime_of(app).inbox.process_readable(run_ids)
    trees = {run_id: purging.purgeable(store, run_id) for run_id in run_ids}
    for run_id in sorted(trees):
        if run_id in seen:
            continue
        if dry_run:
            terminal.say(run_id)
        else:
            app.purge(run_id)
        seen |= trees[run_id].run_ids
        tally["purged"] = len(seen)


def _purge_old(app: Reins, before: datetime, tally: Counter[str], *, dry_run: bool) -> None:
    with terminal.progress_bar("purge") as show:
        for group in purging.old_trees(runtime_of(app).store, before.timestamp()):
            outcome = group if dry_run else purging.purge_group(runtime_of(app).store, group)
            for root_id, tree in outcome.items():
                if tree.refusal:
                    terminal.note(str(tree.refusal))
                    tally["damaged"] += isinstance(tree.refusal, DatabaseError)
                elif dry_run:
                    terminal.say(root_id)
                tally["kept" if tree.refusal else "purged"] += len(tree.run_ids)
            show(tally["purged"], None)


def _report(tally: Counter[str], *, dry_run: bool) -> None:
    subject = counted(tally["purged"], "run") + (f"; {tally['kept']:,} kept" * bool(tally["kept"]))
    if dry_run:
        terminal.note(f"Would purge {subject}.")
    else:
        terminal.say(f"Purged {subject}.")


def _verdict(by_table: Counter[str]) -> str:
    damaged, others = by_table[LOG], by_table.total() - by_table[LOG]
    sentences = []
    if damaged:
        sentences += [
            f"{counted(damaged, 'stream')} cannot be replayed, and must be restored or purged."
        ]
    if others:
        differences = counted(others, "difference")
        sentences += [f"Found {differences}. Put that right with: reins projections rebuild"]
    return " ".join(sentences)
