"""The kinds of step. Each is one small class, and `kind` names it in stored definitions."""

from typing import Annotated

from pydantic import Field

from .children import RunWorkflow, StartWorkflows, WaitForWorkflows
from .flow import Delay, RepeatUntil
from .handlers import ForEach, Parallel, Then, Undo
from .signals import WaitForDecision, WaitForSignal, WaitForSignals

AnyStep = Annotated[
    Then
    | ForEach
    | Parallel
    | Undo
    | Delay
    | RepeatUntil
    | WaitForSignal
    | WaitForSignals
    | WaitForDecision
    | StartWorkflows
    | WaitForWorkflows
    | RunWorkflow,
    Field(discriminator="kind"),
]
