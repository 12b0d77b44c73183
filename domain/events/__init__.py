"""Every event that Reins stores: each class in these modules that no other class extends."""

from ..model import Event
from ..run.aggregate import RunEvent
from . import budgets, code, copies, lifecycle, messages, settings, steps, tasks, waiting_holds

EVENT_TYPES: tuple[type[Event], ...] = tuple(
    kind
    for module in (
        budgets,
        lifecycle,
        copies,
        tasks,
        waiting_holds,
        steps,
        code,
        messages,
        settings,
    )
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Event) and not kind.__subclasses__()
)

RUN_EVENT_TYPES = {kind.__name__: kind for kind in EVENT_TYPES if issubclass(kind, RunEvent)}
