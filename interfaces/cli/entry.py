"""Running a command, and turning however it ends into an exit code."""

import io
import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from ...domain.errors import ReinsError
from . import command_table, terminal


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    sys.exit(_run(arguments))


def _run(arguments: Sequence[str] | None) -> int:
    # Typer itself keeps Ctrl-C and a closed pipe quiet.
    command = typer.main.get_command(command_table.build())
    try:
        return command.main(arguments, prog_name="reins", standalone_mode=False) or 0
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        advice = f" (see {context.command_path} --help)" if context else ""
        terminal.complain(error.format_message().replace("Value error, ", "") + advice)
        return error.exit_code
    except (ReinsError, OSError) as error:
        terminal.complain(str(error))
        return 1
