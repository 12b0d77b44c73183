"""Which unfinished runs an app's code would strand. No handler runs, and nothing is written."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ..application.app import Reins
from ..domain.definition import Definition
from ..domain.errors import RunNotFoundError
from ..domain.events.steps import StepCompleted
from ..domain.run import Run
from ..domain.status import RunSummary, Status
from ..domain.steps import AnyStep
from ..domain.steps.children import Starter
from ..domain.steps.handlers import Then
from ..infrastructure.mapper import DamagedStreamError
from .code.execution import Execution, Mismatch


@dataclass(frozen=True, slots=True)
class Finding:
    run: RunSummary
    problem: str | None
    """Why the run would be stranded, if it would."""


def check(app: Reins) -> Iterator[Finding]:
    # All are listed before any is replayed, since live runs keep changing their status.
    unfinished = {
        summary.id: summary
        for status in Status
        if not status.has_ended
        for summary in app.list_workflows(status=status)
    }
    for summary in unfinished.values():
        try:
            problem = _problem(app, app._load(summary.id))
        except DamagedStreamError as error:
            problem = str(error)
        except RunNotFoundError:  # It has ended, and been purged, meanwhile.
            continue
        yield Finding(summary, problem)


def _problem(app: Reins, run: Run) -> str | None:
    if run.has_ended:
        return None
    missing = list(_missing_code(app, run.definition))
    if not missing and run.definition.code:
        execution = Execution(run, app._registry)
        try:
            execution.follow(app._store.runs.history(run.id, up_to=run.version), run)
        except Mismatch as mismatch:
            return f"The code does not fit: {mismatch}."
        finally:
            execution.close()
    missing += _missing_for(app, _steps_ahead(app, run))
    return f"The app lacks {', '.join(dict.fromkeys(missing))}." if missing else None


def _steps_ahead(app: Reins, run: Run) -> list[AnyStep]:
    """An earlier step counts if one ahead names it, or if this run has jumped to it before."""
    progress, definition = run.progress, run.definition
    ahead: list[AnyStep] = [visit.step for visit in progress.visits.values()]
    ahead += progress.to_undo
    if definition.code or progress.phase is not Status.RUNNING or not run.current_step:
        return ahead
    names = {run.current_step}
    names.update(
        event.next_step
        for event in app._store.runs.history(run.id)
        if isinstance(event, StepCompleted) and event.next_step
    )
    first = len(definition.steps)
    while (earliest := min(definition.positions[name] for name in names)) < first:
        first = earliest
        names.update(name for step in definition.steps[first:] for name in step.jump_targets())
    return ahead + list(definition.steps[first:])


def _missing_for(app: Reins, steps: Iterable[AnyStep]) -> Iterator[str]:
    for step in steps:
        undo = [step.compensate] if isinstance(step, Then) and step.compensate else []
        for call in [*step.calls(), *undo]:
            if call.handler not in app._registry.handlers:
                yield f"the handler {call.handler!r}"
        if isinstance(step, Starter) and step.child_hash:
            child = app._store.definition(step.child_hash)
            yield from _missing_code(app, child)
            yield from _missing_for(app, child.steps)


def _missing_code(app: Reins, definition: Definition) -> Iterator[str]:
    if definition.code_key and definition.code_key not in app._registry.functions:
        yield f"the code of {definition.name!r} at the version {definition.version!r}"
