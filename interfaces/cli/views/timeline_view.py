"""A run's events, for people: one line each."""

from collections.abc import Iterator, Sequence
from typing import Any

from ....application.history import exports
from ....domain.budgets.meters import Gate
from ....domain.budgets.units import CostUnit
from ....domain.events.budgets import BudgetWarned
from ....domain.events.code import StepRequested
from ....domain.events.lifecycle import BudgetExceeded, Dispatched
from ....domain.events.tasks import AttemptFailed, AttemptStarted, HoldSettled
from ....domain.failure import Failure
from ....domain.run.aggregate import RunEvent
from ...text import moment, refusal, warning
from .. import terminal
from ..terminal import Row, Styled
from .status_view import preview

_STYLES = {
    **dict.fromkeys(("StepCompleted", "ItemCompleted"), "green"),
    **dict.fromkeys(("AttemptFailed", "AttemptDeferred", "HeldBack", "Blocked"), "yellow"),
    **dict.fromkeys(("BudgetExceeded", "Failed", "StepFailed", "Cancelled"), "bold red"),
    **dict.fromkeys(("Signaled", "Paused", "Resumed", "Retried", "BudgetRaised"), "cyan"),
    **dict.fromkeys(("AttemptStarted", "StepRequested", "Suspended"), "dim"),
    **dict.fromkeys(("SignalRefused", "BudgetWarned"), "yellow"),
    **dict.fromkeys(("Dispatched", "Forked", "Imported"), "bold"),
    "Completed": "bold green",
}
_IN_COLUMNS = {"originator_id", "originator_version", "timestamp", "step", "index"}
_BOOKKEEPING = {
    *("visit", "taken_back", "nonce", "token", "hold", "used_signals", "started"),
    *("workflow", "definition_hash", "ancestor_trees", "tree_cover", "default_limits"),
    *("lineage", "changed_input", "trace_context", "as_of", "asyncio_version"),
    *("session_token", "given_to", "after_visit", "last_visit"),
}
_LABELS = {
    **dict.fromkeys(("name", "limits", "routing", "run_ids", "child_id"), ""),
    "source_id": "from",
    "definition_version": "version",
    "idempotency_key": "key",
    "reason": "reason:",
}
_USERS_VALUES = {"state", "put", "extend", "payload", "output", "result", "input", "value"}
_PREVIEW_LENGTH = 60


def show_timeline(events: Sequence[RunEvent], unit: CostUnit) -> None:
    first = events[0]
    if isinstance(first, Dispatched):
        since = Styled(f"from {moment(first.timestamp)}", "dim")
        terminal.say(Styled(first.workflow, "bold"), "  ", first.originator_id, "  ", since)
    terminal.table(_rows(events, unit), ["#", "TIME", "EVENT", "STEP", "DETAIL"])


def step_labels(events: Sequence[RunEvent]) -> Iterator[str]:
    """Each event's step, with the item's index if the step has several."""
    with_items = {vars(event).get("visit") for event in events if vars(event).get("index")}
    for event in events:
        fields = vars(event)
        step = event.step.name if isinstance(event, StepRequested) else fields.get("step") or ""
        has_item = "index" in fields and fields["visit"] in with_items
        yield f"{step}[{fields['index']}]" if has_item else step


def styled_type(event: RunEvent) -> Styled:
    return Styled(event.type, _STYLES.get(event.type, ""))


def _rows(events: Sequence[RunEvent], unit: CostUnit) -> Iterator[Row]:
    for event, step in zip(events, step_labels(events), strict=True):
        yield [
            Styled(str(event.version), "dim"),
            Styled(_elapsed((event.timestamp - events[0].timestamp).total_seconds()), "dim"),
            styled_type(event),
            step,
            unit.reworded(_detail(event, unit)),
        ]


def _elapsed(seconds: float) -> str:
    if seconds < 60:
        return f"+{seconds:.3f}s"
    minutes, rest = divmod(int(seconds), 60)
    return f"+{minutes // 60}:{minutes % 60:02}:{rest:02}"


def _detail(event: RunEvent, unit: CostUnit) -> str:
    """Most events need no wording of their own: their fields say it."""
    match event:
        case AttemptStarted():
            return f"attempt {event.attempt} on {event.worker}"
        case AttemptFailed():
            sequel = f"again at {moment(event.retry_at)}" if event.retry_at else "gave up"
            return f"attempt {event.attempt}: {event.failure}; {sequel}"
        case BudgetWarned():
            return warning(event, unit.shown)
        case BudgetExceeded():
            return refusal(event, unit.of(event.limit).shown)
    phrases = {name: str(value) for name, value in event if isinstance(value, Failure | Gate)}
    hidden = _IN_COLUMNS | _BOOKKEEPING | {"cost_units", *phrases}
    fields = exports.readable_fields(event, hidden, brief=True)
    if isinstance(event, HoldSettled) or vars(event).get("cost_units"):
        fields = {"cost": unit.shown(vars(event)["cost_units"])} | fields
    if limits := fields.get("limits"):
        fields["limits"] = {limit: unit.of(limit).shown(value) for limit, value in limits.items()}
    return "; ".join([*phrases.values(), *(_field(*field) for field in fields.items())])


def _field(name: str, value: Any) -> str:
    if name in _USERS_VALUES:
        text = preview(value, _PREVIEW_LENGTH)
    elif isinstance(value, dict):
        text = ", ".join(f"{key}={inner}" for key, inner in value.items())
    else:
        text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    label = _LABELS.get(name, name.replace("_", " "))
    return label if value is True and name not in _USERS_VALUES else f"{label} {text}".lstrip()
