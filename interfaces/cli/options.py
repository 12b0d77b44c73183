"""Options that several commands share."""

from typing import Annotated

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
AlwaysJson = Annotated[bool, typer.Option("--json", help="It is JSON either way.")]
Reason = Annotated[
    str, typer.Option(metavar="TEXT", show_default=False, help="Why; the history keeps it.")
]
Tags = Annotated[list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Repeatable.")]


def read_tags(given: list[str] | None) -> dict[str, str] | None:
    tags: dict[str, str] = {}
    for pair in given or ():
        key, has_value, value = pair.partition("=")
        if not has_value:
            raise typer.BadParameter(f"{pair!r} must look like KEY=VALUE.", param_hint="--tag")
        if tags.setdefault(key, value) != value:
            raise typer.BadParameter(f"{key!r} is given two values.", param_hint="--tag")
    return tags or None
