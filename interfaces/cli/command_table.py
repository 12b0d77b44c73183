"""The table of commands.

A command is a function, whose docstring and parameters are its help. A parameter that is a
dataclass stands for a group of options, one for each field.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from importlib import metadata
from typing import Annotated, Any, NamedTuple

import typer

from .commands import (
    budgets,
    controls,
    debugging,
    demo,
    deploys,
    events,
    forecasts,
    histories,
    ledger,
    maintenance,
    queries,
    retention,
    schedules,
    sending,
    serve,
    sessions,
    streams,
    worker,
)
from .databases import Db


class Group(NamedTuple):
    help: str
    commands: Mapping[str, "Callable[..., None] | Group"]


REINS = Group(
    "Durable workflows whose budgets hold.",
    {
        "demo": demo.demo,
        "worker": worker.worker,
        "serve": serve.serve,
        "check": deploys.check,
        "verify": maintenance.verify,
        "purge": maintenance.purge,
        "rekey": maintenance.rekey,
        "usage": ledger.usage,
        "charges": ledger.charges,
        "correct-charge": ledger.correct_charge,
        "workflow": Group(
            "Start, inspect and steer runs.",
            {
                "dispatch": sending.dispatch,
                "status": queries.status,
                "list": queries.list_runs,
                "count": queries.count_runs,
                "timeline": queries.timeline,
                "stream": streams.stream,
                "replay": histories.replay,
                "debug": debugging.debug,
                "fork": histories.fork,
                "export": histories.export,
                "import": histories.import_run,
                "signal": sending.signal,
                "approve": sending.approve,
                "reject": sending.reject,
                "cancel": controls.cancel,
                "pause": controls.pause,
                "resume": controls.resume,
                "retry": controls.retry,
                "raise-budget": budgets.raise_budget,
                "set-current": deploys.set_current,
            },
        ),
        "session": Group(
            "Talk to the run that a key stands for.",
            {"send": sessions.send, "reply": sessions.reply, "end": sessions.end},
        ),
        "schedule": Group(
            "Start runs by the clock.", {"set": schedules.set_schedule, "remove": schedules.remove}
        ),
        "events": Group(
            "Read the log of all runs.", {"export": events.export, "schema": events.schema}
        ),
        "retention": Group(
            "Have old runs purged.", {"set": retention.set_retention, "show": retention.show}
        ),
        "projections": Group(
            "Look after the tables that follow from the events.", {"rebuild": maintenance.rebuild}
        ),
        "queue": Group(
            "Hold back a queue's work, and let it go again.",
            {"pause": deploys.pause_queue, "resume": deploys.resume_queue},
        ),
        "budget": Group(
            "Cap what many runs spend together.",
            {
                "set": budgets.set_budget,
                "show": budgets.show,
                "list": budgets.list_budgets,
                "forecast": forecasts.forecast,
                "top-up": budgets.top_up,
                "set-template": budgets.set_template,
                "set-unit": budgets.set_unit,
            },
        ),
    },
)


def build(group: Group = REINS) -> typer.Typer:
    app = typer.Typer(help=group.help, add_completion=False, rich_markup_mode=None)
    app.callback(invoke_without_command=True)(_enter_reins if group is REINS else _enter_group)
    for name, entry in group.commands.items():
        if isinstance(entry, Group):
            app.add_typer(build(entry), name=name)
        else:
            app.command(name)(_with_groups_spread(entry))
    return app


def _with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    own = inspect.signature(command).parameters
    groups = {
        name: inspect.signature(each.annotation).parameters
        for name, each in own.items()
        if isinstance(each.annotation, type) and is_dataclass(each.annotation)
    }

    @functools.wraps(command)
    def spread(**given: Any) -> None:
        for name, fields in groups.items():
            given[name] = own[name].annotation(**{field: given.pop(field) for field in fields})
        command(**given)

    parameters = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name in own
        for each in groups.get(name, {name: own[name]}).values()
    ]
    vars(spread)["__signature__"] = inspect.Signature(parameters)
    spread.__annotations__ = {each.name: each.annotation for each in parameters}
    return spread


def _enter_reins(
    context: typer.Context,
    db: Db = None,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        typer.echo(f"reins {metadata.version('reins')}")
        raise typer.Exit
    _enter_group(context)


def _enter_group(context: typer.Context, db: Db = None) -> None:
    if context.invoked_subcommand is None:
        typer.echo(context.get_help(), err=True)
        raise typer.Exit(2)
