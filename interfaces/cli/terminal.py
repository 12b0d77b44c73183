"""All output goes through here, so that users' text stays text and is never wrapped or cut."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple, TypeVar

from rich.cells import cell_len

Item = TypeVar("Item")

# Control characters, line separators, and the marks that reverse the order of what follows.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_PASSWORD = re.compile(r"(://[^\s:/]*:)(?:\S+|[^/@]+)(?=@)|(password=)(?:'[^']*'|[^\s&'\"]+)")
_ROWS_AT_ONCE = 500
_WIDEST_COLUMN = 48


class Styled(NamedTuple):
    text: str
    style: str = ""


Cell = str | Styled
Row = Sequence[Cell]


def is_watched() -> bool:
    """Whether a person is reading, and not a script."""
    return sys.stdout.isatty()


def safe(text: str) -> str:
    """One line, with whatever a terminal would obey spelt out instead."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(*parts: Cell) -> None:
    _write([parts])


def note(text: str) -> None:
    """Say something that is no part of the answer."""
    print(safe(text), file=sys.stderr)


def complain(reason: str) -> None:
    """A reason may quote an argument, and a URL may have been typed in the wrong place."""
    hidden = _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", reason)
    note(f"Error: {hidden}")


def table(rows: Iterable[Row], headings: Sequence[str] = (), indent: str = "") -> None:
    """Rows are aligned a batch at a time, so a long list starts at once and takes little memory."""
    widths: dict[int, int] = {}
    waiting, top = iter(rows), [[Styled(text, "dim") for text in headings]] if headings else []
    while given := list(islice(waiting, _ROWS_AT_ONCE)):
        batch = [[_printable(cell) for cell in row] for row in (*top, *given)]
        for row in batch:
            for at, cell in enumerate(row[:-1]):
                widths[at] = max(widths.get(at, 0), min(cell_len(cell.text), _WIDEST_COLUMN))
        _write([indent, *_padded(row, widths)] for row in batch)
        top = []


def verbatim(lines: Iterable[str]) -> None:
    """For a file or a pipe they are exact. A terminal gets nothing that it would obey."""
    show = safe if is_watched() else str
    for line in lines:
        print(show(line))
    sys.stdout.flush()


def as_json(value: object) -> None:
    """It is ASCII, so that it is valid under any encoding and holds nothing a terminal obeys."""
    print(json.dumps(value, indent=2), flush=True)


def as_json_array(values: Iterable[object]) -> None:
    """One element a line, written as they come."""
    lead = "["
    for value in values:
        print(f"{lead}\n  {json.dumps(value)}", end="")
        lead = ","
    print("[]" if lead == "[" else "\n]", flush=True)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int | None], object]]:
    """Yields a function to call with how much is done, and of how much if that is known."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=is_watched()) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def progress(items: Sequence[Item], label: str) -> Iterator[Iterable[Item]]:
    def tracked(show: Callable[[int, int], object]) -> Iterator[Item]:
        for done, item in enumerate(items):
            show(done, len(items))
            yield item
        show(len(items), len(items))

    if len(items) < 2:
        yield items
        return
    with progress_bar(label) as show:
        yield tracked(show)


def _printable(cell: Cell) -> Styled:
    return Styled(safe(cell)) if isinstance(cell, str) else Styled(safe(cell.text), cell.style)


def _padded(row: list[Styled], widths: dict[int, int]) -> Iterator[Cell]:
    while row and not row[-1].text:
        row = row[:-1]
    for at, cell in enumerate(row):
        yield cell
        if at < len(row) - 1 and widths[at]:
            yield " " * (max(widths[at] - cell_len(cell.text), 0) + 2)


def _write(lines: Iterable[Row]) -> None:
    printable = [[_printable(part) for part in line] for line in lines]
    if not is_watched():
        print("\n".join("".join(part.text for part in line) for line in printable), flush=True)
        return
    from rich.console import Console
    from rich.text import Text

    texts = (Text.assemble(*line) for line in printable)
    Console(soft_wrap=True).print(Text("\n").join(texts))
