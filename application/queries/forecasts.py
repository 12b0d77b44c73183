"""What other limits would have done to a workflow's ended runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from operator import itemgetter

from ...domain import arguments
from ...domain.budgets.budget import LIMITS, RUN_LIMITS
from ...domain.budgets.meters import TREE_COST, TREE_WORKFLOWS
from ...domain.commands.demands import Demand, Demands
from ...domain.errors import RunNotFoundError
from ..history.run_history import History
from ..runtime import Runtime
from . import run_search

SPENT = "cost_units"


@dataclass(frozen=True, slots=True)
class Forecast:
    runs: int
    stopped: int
    """How many of them the limits would have stopped."""
    saved_cost_units: int
    """What those went on to spend. Under a limit on the tree, their descendants count too."""


Needs = defaultdict[str, list[int]]
"""What each run cost and, for each limit, the least that it needed."""


def forecast(
    runtime: Runtime,
    workflow_name: str,
    since: datetime | None,
    limits: Mapping[str, object],
    *,
    with_needs: bool = False,
) -> tuple[Forecast, Needs]:
    name = arguments.name(workflow_name, "The workflow's name")
    since = arguments.optional(arguments.moment, since, "since")
    allowed = {
        arguments.choice(limit, "A limit", LIMITS): arguments.count(amount, limit)
        for limit, amount in limits.items()
    }
    has_tree_limit = not allowed.keys() <= set(RUN_LIMITS)
    runs, stopped, saved, needs = 0, 0, 0, Needs(list)
    ended = _ended_runs(runtime, name, since)
    # A workflow may start itself. Its outermost tree reaches a limit first, so only that is judged.
    nested, saved_already = set[str](), set[str]()
    for run_id, own in _demands(runtime, ended):
        runs, asked, total = runs + 1, own.asked, own.cost_units
        family, in_tree = dict[str, Demands](), None
        if (has_tree_limit or with_needs) and run_id not in nested:
            rows = runtime.database.fetch("descendants", id=run_id)
            family = dict(_demands(runtime, (row[0] for row in rows)))
            nested |= family.keys() & ended.keys()
            in_tree, tree_total = _of_tree([own, *family.values()])
            asked, total = (in_tree, tree_total) if has_tree_limit else (asked, total)
        if with_needs:
            _note_needs(needs, own, in_tree)
        refused = (each for each in asked if each.needed > allowed.get(each.limit, each.needed))
        if run_id not in saved_already and (first := next(refused, None)):
            stopped, saved = stopped + 1, saved + max(total - first.kept, 0)
            if has_tree_limit:
                saved_already |= family.keys() & ended.keys()
    return Forecast(runs, stopped, saved), needs


def _note_needs(needs: Needs, own: Demands, in_tree: list[Demand] | None) -> None:
    peaks = Counter({SPENT: own.cost_units})
    for each in in_tree or own.asked:
        peaks[each.limit] = max(peaks[each.limit], each.needed)
    for limit in (SPENT, *(RUN_LIMITS if in_tree is None else LIMITS)):
        needs[limit].append(peaks[limit])


def _ended_runs(runtime: Runtime, name: str, since: datetime | None) -> dict[str, datetime]:
    """When each was dispatched. The oldest are first, so parents come before their children."""
    runs = run_search.list_workflows(runtime, None, {"name": name, "since": since})
    ended = [(run.id, run.created_at) for run in runs if run.status.has_ended]
    return dict(sorted(ended, key=itemgetter(1)))


def _demands(runtime: Runtime, run_ids: Iterable[str]) -> Iterator[tuple[str, Demands]]:
    for run_id in run_ids:
        with suppress(RunNotFoundError):  # It has just been purged.
            history = History.of(runtime, run_id)
            yield run_id, Demands(history.definition, history.events)


def _of_tree(family: list[Demands]) -> tuple[list[Demand], int]:
    """The head's demands and those on its tree, each beside what the others had by then."""
    moments: list[tuple[datetime, int, int, Demand | tuple[int, int]]] = []
    for member, demands in enumerate(family):
        moments += [(each.at, 0, member, each) for each in demands.asked]
        moments += [(at, 1, member, (cost, started)) for at, cost, started in demands.committed]
    moments.sort(key=lambda moment: (moment[0], moment[2], moment[1]))
    latest, costs, children = [(0, 0)] * len(family), 0, 0
    asked = []
    for _, _, member, what in moments:
        costs, children = costs - latest[member][0], children - latest[member][1]
        if isinstance(what, Demand):
            kept = what.kept + costs
            if member == 0:
                asked.append(what._replace(kept=kept))
            if what.limit == "max_cost_units":
                asked.append(Demand(what.at, TREE_COST, what.needed + costs, kept))
            elif what.limit == "max_started_workflows":
                asked.append(Demand(what.at, TREE_WORKFLOWS, what.needed + children, kept))
        else:
            latest[member] = what
        costs, children = costs + latest[member][0], children + latest[member][1]
    return asked, sum(each.cost_units for each in family)
