"""Which unfinished runs an app's code would strand. No handler runs, and nothing is written."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ...application.queries import run_search
from ...application.runtime import Runtime
from ...domain.definitions.definition import Definition
from ...domain.definitions.steps import AnyStep
from ...domain.definitions.steps.children import Starter
from ...domain.definitions.steps.handlers import Then
from ...domain.errors import DamagedStreamError, RunNotFoundError
from ...domain.events.steps import StepCompleted
from ...domain.run.aggregate import Run
from ...domain.status import RunSummary, Status
from ..code.execution import Mismatch
from ..code.workflow_run import new_execution


@dataclass(frozen=True, slots=True)
class Finding:
    run: RunSummary
    problem: str | None
    """Why the run would be stranded, if it would."""


def check(runtime: Runtime) -> Iterator[Finding]:
    # All are listed before any is replayed, since live runs keep changing their status.
    unfinished = {
        summary.id: summary
        for status in Status
        if not status.has_ended
        for summary in run_search.list_workflows(runtime, None, {"status": status})
    }
    for summary in unfinished.values():
        try:
            problem = _problem(runtime, runtime.load(summary.id))
        except DamagedStreamError as error:
            problem = str(error)
        except RunNotFoundError:  # It has ended, and been purged, meanwhile.
            continue
        yield Finding(summary, problem)


def _problem(runtime: Runtime, run: Run) -> str | None:
    if run.has_ended:
        return None
    missing = list(_missing_code(runtime, run.definition))
    if not missing and run.definition.code:
        execution = new_execution(run, runtime.registry)
        try:
            execution.follow(
                runtime.store.runs.history(run.id, execution.version, run.version), run
            )
        except Mismatch as mismatch:
            return f"The code does not fit: {mismatch}."
        finally:
            execution.close()
    missing += _missing_for(runtime, _steps_ahead(runtime, run))
    return f"The app lacks {', '.join(dict.fromkeys(missing))}." if missing else None


def _steps_ahead(runtime: Runtime, run: Run) -> list[AnyStep]:
    """An earlier step counts if one ahead names it, or if this run has jumped to it before."""
    progress, definition = run.progress, run.definition
    ahead: list[AnyStep] = [step_run.step for step_run in progress.step_runs.values()]
    ahead += progress.to_undo
    if definition.code or progress.phase is not Status.RUNNING or not run.current_step:
        return ahead
    names = {run.current_step}
    names.update(
        event.next_step
        for event in runtime.store.runs.history(run.id)
        if isinstance(event, StepCompleted) and event.next_step
    )
    first = len(definition.steps)
    while (earliest := min(definition.positions[name] for name in names)) < first:
        first = earliest
        names.update(name for step in definition.steps[first:] for name in step.jump_targets())
    return ahead + list(definition.steps[first:])


def _missing_for(runtime: Runtime, steps: Iterable[AnyStep]) -> Iterator[str]:
    for step in steps:
        undo = [step.compensate] if isinstance(step, Then) and step.compensate else []
        for call in [*step.calls(), *undo]:
            if call.handler not in runtime.registry.handlers:
                yield f"the handler {call.handler!r}"
        if isinstance(step, Starter) and step.child_hash:
            child = runtime.store.definition(step.child_hash)
            yield from _missing_code(runtime, child)
            yield from _missing_for(runtime, child.steps)


def _missing_code(runtime: Runtime, definition: Definition) -> Iterator[str]:
    if definition.code_key and definition.code_key not in runtime.registry.functions:
        yield f"the code of {definition.name!r} at the version {definition.version!r}"
