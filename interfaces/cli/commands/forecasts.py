"""`reins budget forecast`."""

import math
from datetime import datetime
from typing import Annotated

import typer

from ....application.history import exports
from ....application.queries import forecasts
from ....application.reins import runtime_of
from ...text import counted
from .. import terminal
from ..databases import Db, connect, cost_unit
from ..filters import read_time
from ..options import AsJson
from .budgets import Limits

_PERCENTILES = {"median": 50, "p95": 95, "p99": 99, "max": 100}


def forecast(
    workflow: Annotated[str, typer.Argument(metavar="WORKFLOW", help="The workflow's name.")],
    *,
    since: Annotated[
        datetime | None,
        typer.Option(
            metavar="TIME",
            help="Dispatched from then on: 30d, or ISO 8601 (UTC).",
            parser=read_time,
        ),
    ] = None,
    given: Limits,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Show what a workflow's ended runs needed, and what other limits would have done."""
    with connect(db) as app:
        runtime, limits = runtime_of(app), given.read(app)
        outcome, needs = forecasts.forecast(runtime, workflow, since, limits, with_needs=True)
        unit = cost_unit(app)
    figures = {name: _percentiles(sorted(values)) for name, values in needs.items()}
    if as_json:
        terminal.as_json(exports.record(outcome) | {"percentiles": figures})
        return
    if not outcome.runs:
        terminal.note(f"No ended runs of {workflow!r} were found.")
        return
    rows = (
        [name, *map((unit if name == forecasts.SPENT else unit.of(name)).shown, each.values())]
        for name, each in figures.items()
    )
    terminal.table(rows, ["BUDGET", "MEDIAN", "95TH", "99TH", "MOST"])
    runs, saved = counted(outcome.runs, "run"), unit.shown(outcome.saved_cost_units)
    terminal.say(
        f"These limits would have stopped {outcome.stopped:,} of {runs}, and saved {saved}."
        if limits
        else f"That is over {runs}. To try a limit, give one, such as --max-cost-units."
    )


def _percentiles(ordered: list[int]) -> dict[str, int]:
    """Each is a figure that some run had, and that so many runs in a hundred did not pass."""
    return {
        name: ordered[math.ceil(len(ordered) * percent / 100) - 1]
        for name, percent in _PERCENTILES.items()
    }
