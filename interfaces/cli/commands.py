"""The table of commands. A command is a function; its docstring and parameters are its help."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import typer

from . import worker
from .databases import Db


class Group(NamedTuple):
    help: str
    commands: Mapping[str, "Callable[..., None] | Group"]


REINS = Group(
    "Durable workflows whose budgets hold.",
    {
        "worker": worker.worker,
    },
)


def build(group: Group = REINS) -> typer.Typer:
    app = typer.Typer(help=group.help, add_completion=False, rich_markup_mode=None)
    app.callback(invoke_without_command=True)(_enter_group)
    for name, entry in group.commands.items():
        if isinstance(entry, Group):
            app.add_typer(build(entry), name=name)
        else:
            app.command(name)(entry)
    return app


def _enter_group(context: typer.Context, db: Db = None) -> None:
    if context.invoked_subcommand is None:
        typer.echo(context.get_help(), err=True)
        raise typer.Exit(2)
