"""Failed runs, grouped by their cause."""

from contextlib import suppress
from typing import NamedTuple

from ....application.queries import run_search
from ....application.runtime import Runtime
from ....domain.errors import DamagedStreamError, RunNotFoundError, WorkflowNotFoundError
from ....infrastructure.projections.run_list import Cause
from ...text import cause_and_way_out

SHOWN = 6


class Causes(NamedTuple):
    groups: list[Cause]
    messages: dict[str, str]
    """Of the newest run of each of the first few groups, by its id."""

    @property
    def runs(self) -> int:
        return sum(group.runs for group in self.groups)


def of(runtime: Runtime, filters: run_search.Filters) -> Causes:
    groups, messages = _linkable(run_search.failure_causes(runtime, filters)), {}
    for group in groups[:SHOWN]:
        with suppress(DamagedStreamError, RunNotFoundError, WorkflowNotFoundError):
            if failure := runtime.load(group.newest_id).progress.failure:
                messages[group.newest_id] = cause_and_way_out(failure.message)[0]
    return Causes(groups, messages)


def _linkable(groups: list[Cause]) -> list[Cause]:
    """No filter chooses the runs at no step, so their group takes in those at any."""
    stepless = {group[:2] for group in groups if group.step is None}
    merged: dict[tuple[str | None, ...], Cause] = {}
    for found in groups:
        group = found._replace(step=None) if found[:2] in stepless else found
        if other := merged.get(group[:3]):
            newest_id = max(group.newest_id, other.newest_id)
            group = group._replace(runs=group.runs + other.runs, newest_id=newest_id)
        merged[group[:3]] = group
    return sorted(merged.values(), key=lambda group: -group.runs)
