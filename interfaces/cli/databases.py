"""Which database a command works on, and which run an id's ending names."""

import re
from typing import Annotated

import typer

from ...application.queries import run_search
from ...application.reins import Reins, runtime_of
from ...domain import arguments
from ...domain.arguments import shown
from ...domain.budgets.units import CostUnit
from ...domain.errors import ArgumentError, RunNotFoundError
from ...domain.values import ids

_ENDING = re.compile(r"[0-9a-f-]{1,35}")


def _innermost(context: typer.Context, url: str | None) -> str | None:
    """Every level of a command takes --db, and hands it down."""
    if url == "":  # An unset shell variable must not choose another database.
        raise typer.BadParameter("it is empty.")
    if url is not None:
        context.meta["db"] = url
    return context.meta.get("db")


Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        metavar="URL",
        callback=_innermost,
        help="The database. Default: $REINS_DATABASE_URL, or else sqlite:///reins.db.",
    ),
]
RunEnding = Annotated[
    str, typer.Argument(metavar="ID", help="A run's id, or any ending that only it has.")
]


def connect(url: str | None, *, may_create: bool = False) -> Reins:
    runtime = runtime_of(app := Reins(url))
    runtime.use(runtime.open(runtime.url, may_create=may_create))
    return app


def cost_unit(app: Reins) -> CostUnit:
    return runtime_of(app).cost_unit()


def read_cost(app: Reins, text: str, option: str, *, least: int = 1) -> int:
    """What a person typed for a cost. A bare number means the same in every database."""
    unit = CostUnit() if text.isdecimal() else cost_unit(app)
    try:
        return arguments.count(unit.parsed(text, "It"), "It", least=least)
    except ArgumentError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None


def could_be_id(given: str) -> bool:
    return given != "-" and bool(re.fullmatch(r"[0-9a-f-]+", given.strip().lower()))


def full_id(app: Reins, given: str) -> str:
    ending = given.strip().lower()
    if not _ENDING.fullmatch(ending) or len(ending.replace("-", "")) == 32:
        return ids.run_id(ending)
    match run_search.ids_ending_in(runtime_of(app), ending):
        case []:
            raise RunNotFoundError(f"There is no run whose id ends in {shown(ending)}.")
        case [run_id]:
            return run_id
        case several:
            raise ArgumentError(
                f"Several ids end in {shown(ending)}, such as {', '.join(several)}. "
                "Give a longer ending."
            )
