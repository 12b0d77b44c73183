"""Options that several commands share."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any

import typer

from .json_input import FORMS


def _read_start(given: str) -> datetime:
    try:
        return datetime.fromisoformat(given)
    except ValueError:
        raise typer.BadParameter(f"{given!r} is not a time such as 2030-01-07T09:00Z.") from None


AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
AlwaysJson = Annotated[bool, typer.Option("--json", help="It is JSON either way.")]
Reason = Annotated[
    str, typer.Option(metavar="TEXT", show_default=False, help="Why; the history keeps it.")
]
Tags = Annotated[list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Repeatable.")]
Json = Annotated[str | None, typer.Option(metavar="JSON", help=FORMS)]
Key = Annotated[str | None, typer.Option(metavar="KEY", help="Makes it safe to repeat this.")]
Timeout = Annotated[
    float | None, typer.Option(min=0, metavar="S", help="Wait, but for no longer than this.")
]


@dataclass(frozen=True)
class RunOptions:
    version: Annotated[
        str | None, typer.Option("--version", metavar="VERSION", help="Default: the current one.")
    ] = None
    tags: Tags = None
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the workflow's own.")
    ] = None
    priority: Annotated[int | None, typer.Option(metavar="N", help="Higher goes first.")] = None
    charge_to: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A shared budget. Repeat it to stack several."),
    ] = None
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Whose run it is.")] = None
    start_at: Annotated[
        datetime | None,
        typer.Option(
            metavar="TIME",
            parser=_read_start,
            help="Start nothing before then: ISO 8601, with offset.",
        ),
    ] = None

    def read(self) -> dict[str, Any]:
        names = self.charge_to or None
        charge_to = names[0] if names and len(names) == 1 else names
        return vars(self) | {"tags": read_tags(self.tags), "charge_to": charge_to}


def read_tags(given: list[str] | None) -> dict[str, str] | None:
    tags: dict[str, str] = {}
    for pair in given or ():
        key, has_value, value = pair.partition("=")
        if not has_value:
            raise typer.BadParameter(f"{pair!r} must look like KEY=VALUE.", param_hint="--tag")
        if tags.setdefault(key, value) != value:
            raise typer.BadParameter(f"{key!r} is given two values.", param_hint="--tag")
    return tags or None
