"""A run's status, for people."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence

from ....domain import arguments
from ....domain.budgets.budget import LIMITS
from ....domain.budgets.units import CostUnit
from ....domain.failure import Failure
from ....domain.status import OpenDecision, Status, WorkflowStatus
from ....domain.values.plain_json import plain_json
from ...text import cause_and_way_out, counted, moment
from .. import terminal
from ..terminal import Row, Styled

_COLOURS = {
    Status.RUNNING: "cyan",
    Status.COMPLETED: "green",
    Status.FAILED: "red",
    Status.CANCELLED: "magenta",
}
_BAR_WIDTH = 20
_KEYS_SHOWN = 20


def show_status(status: WorkflowStatus, unit: CostUnit, commands: Sequence[str] = ()) -> None:
    """`commands` are those that would move the run on."""
    terminal.say(Styled(status.name, "bold"), "  ", status.id, "  ", coloured(status.status))
    terminal.table(
        ([Styled(label, "dim"), text] for label, text in _facts(status) if text), indent="  "
    )
    if status.pending:
        _heading("Pending")
        terminal.say("  ", Styled(status.pending.message, "yellow"))
        if (checkpoint := status.pending.checkpoint) is not None:
            terminal.say("  ", Styled("Checkpoint: ", "dim"), arguments.shown(checkpoint))
    if len(status.decisions) > 1 or any(each.about is not None for each in status.decisions):
        _heading("Decisions")
        terminal.table(map(_decision_row, status.decisions), indent="  ")
    if status.failure:
        _heading("Cancelled" if status.failure.kind == "cancelled" else "Failure")
        show_failure(unit.told(status.failure))
    if commands:
        _heading("To go on")
        terminal.table(([Styled(command, "cyan")] for command in commands), indent="  ")
    _heading("Budget")
    terminal.table(budget_rows(status.budget, unit), indent="  ")
    if status.state:
        _heading("State")
        terminal.table(_state_rows(status.state), indent="  ")


def show_failure(failure: Failure) -> None:
    reason = cause_and_way_out(str(failure))[0] if failure.limit else str(failure)
    terminal.table(([Styled(line, "red")] for line in reason.split("\n")), indent="  ")
    lines = (failure.traceback or "").splitlines()
    terminal.table(([Styled(line, "dim")] for line in lines), indent="    ")


def coloured(status: Status) -> Styled:
    return Styled(status.value, _COLOURS.get(status, "yellow"))


def budget_rows(budget: Mapping[str, int], unit: CostUnit) -> Iterator[Row]:
    for limit in LIMITS:
        name = limit.removeprefix("max_")
        used = budget.get("public_state_bytes" if name == "state_bytes" else name)
        if used is not None:
            yield [name, *gauge(used, budget.get(limit), unit.of(limit))]
        elif limit in budget:
            yield [name, "", f"at most {unit.of(limit).shown(budget[limit])}"]


def gauge(used: int, limit: int | None, unit: CostUnit) -> Row:
    """A bar and its figures. The bar is empty only at nothing, and full only at the limit."""
    if not limit:
        return ["", f"{unit.shown(used)} / no limit"]
    full, empty = "█░" if sys.stdout.encoding.lower().startswith("utf") else "#."
    filled = min(max(used * _BAR_WIDTH // limit, used > 0), _BAR_WIDTH)
    colour = "red" if used >= limit else "yellow" if used >= 0.8 * limit else "green"
    bar = Styled(full * filled + empty * (_BAR_WIDTH - filled), colour)
    return [bar, f"{unit.shown(used)} / {unit.shown(limit)}"]


def preview(plain: object, length: int = 100) -> str:
    """A value as JSON: all of it for a script, and for a person only the beginning."""
    if not terminal.is_watched():
        return json.dumps(plain, ensure_ascii=False)
    text = ""
    for piece in json.JSONEncoder(ensure_ascii=False).iterencode(plain):
        text += piece
        if len(text) > length:
            return f"{text[:length]}..."
    return text


def _heading(text: str) -> None:
    terminal.say()
    terminal.say(Styled(text, "bold"))


def _facts(status: WorkflowStatus) -> Iterator[tuple[str, str | None]]:
    yield "step", status.current_step
    yield "version", status.definition_version
    yield "hash", status.definition_hash
    yield "key", status.idempotency_key
    yield "parent", status.parent_id
    yield "tags", ", ".join(f"{key}={value}" for key, value in status.tags.items())
    yield "tenant", status.tenant
    yield "queue", status.queue + (f", priority {status.priority}" if status.priority else "")
    yield "charged to", ", ".join(status.shared_budgets)
    yield "dispatched", moment(status.created_at)
    if status.ended_at:
        took = (status.ended_at - status.created_at).total_seconds()
        yield "ended", f"{moment(status.ended_at)}, after {took:,.3f} s"
    else:
        yield "updated", moment(status.updated_at)
    yield "events", str(status.event_version)


def _decision_row(decision: OpenDecision) -> Row:
    """All of it, since a person should see all that they approve."""
    about = json.dumps(plain_json(decision.about), ensure_ascii=False)
    return [decision.name, "" if decision.about is None else about]


def _state_rows(state: Mapping[str, object]) -> Iterator[Row]:
    keys = list(state)[: _KEYS_SHOWN if terminal.is_watched() else None]
    for key in keys:
        yield [Styled(key, "dim"), preview(plain_json(state[key]))]
    if more := len(state) - len(keys):
        yield ["...", f"and {counted(more, 'more key')}: see --json"]
