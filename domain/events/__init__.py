"""Every event that Reins stores."""

from . import code, copies, lifecycle, settings, steps, tasks
from .base import Event, RunEvent

EVENT_TYPES: tuple[type[Event], ...] = (
    lifecycle.Dispatched,
    lifecycle.Signaled,
    lifecycle.SignalRefused,
    lifecycle.Paused,
    lifecycle.Resumed,
    lifecycle.Retried,
    lifecycle.BudgetRaised,
    lifecycle.BudgetExceeded,
    lifecycle.CompensationStarted,
    lifecycle.Completed,
    lifecycle.Failed,
    lifecycle.Cancelled,
    copies.Forked,
    copies.Imported,
    tasks.AttemptStarted,
    tasks.AttemptFailed,
    tasks.AttemptDeferred,
    tasks.AttemptDrained,
    tasks.HeldBack,
    tasks.ItemCompleted,
    tasks.HoldPlaced,
    tasks.HoldSettled,
    steps.StepCompleted,
    steps.StepUndone,
    steps.WorkflowsStarted,
    steps.ChildEnded,
    code.StepRequested,
    code.StepAbandoned,
    code.StepFailed,
    code.StatePublished,
    code.Patched,
    code.Suspended,
    code.Blocked,
    code.Unblocked,
    settings.DefinitionRecorded,
    settings.DefinitionPublished,
    settings.QueueSet,
    settings.ScheduleSet,
    settings.SharedBudgetSet,
    settings.GroupCapacitySet,
)

RUN_EVENT_TYPES = {kind.__name__: kind for kind in EVENT_TYPES if issubclass(kind, RunEvent)}
