"""What each event of a run changed in its state and its budgets."""

from collections.abc import Iterator
from typing import Any

from ....application.history.run_history import Change, History
from ....domain.values.plain_json import plain_json
from .. import terminal
from ..terminal import Row, Styled
from .status_view import preview
from .timeline_view import step_labels, styled_type


def change_record(change: Change) -> dict[str, Any]:
    return {
        "version": change.event.version,
        "type": change.event.type,
        "status": change.status.value,
        "put": plain_json(change.put),
        "extended": plain_json(change.extended),
        "dropped": change.dropped,
        "budget": {name: {"from": old, "to": new} for name, (old, new) in change.budget.items()},
    }


def show_changes(history: History) -> None:
    terminal.table(_rows(history), ["#", "EVENT", "STEP", "CHANGES"])


def _rows(history: History) -> Iterator[Row]:
    status = None
    for change, step in zip(history.changes(), step_labels(history.events), strict=True):
        lines = [*_lines(change)]
        if change.status is not status:
            status = change.status
            lines.append(Styled(f"now {status}", "dim"))
        first, *others = lines or [Styled("")]
        yield [Styled(str(change.event.version), "dim"), styled_type(change.event), step, first]
        for line in others:
            yield ["", "", "", line]


def _lines(change: Change) -> Iterator[Styled]:
    for key, value in change.put.items():
        yield Styled(f"{key} = {preview(plain_json(value))}")
    for key, tail in change.extended.items():
        yield Styled(f"{key} += {preview(plain_json(tail))}")
    for key in change.dropped:
        yield Styled(f"{key} is dropped")
    if figures := [f"{name} {old} -> {new}" for name, (old, new) in change.budget.items()]:
        yield Styled(", ".join(figures), "cyan")
