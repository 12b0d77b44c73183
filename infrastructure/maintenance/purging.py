"""Which runs may be purged: whole trees that have ended, and that nothing unfinished needs."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from ...domain.definitions.steps.children import ChildWait
from ...domain.errors import DamagedStreamError, ReinsError, RunNotFoundError, RunStateError
from ...domain.events.steps import ChildEnded
from ...domain.run.aggregate import Run
from ...domain.status import Status
from ...domain.values import ids
from ..database.sql import plain
from ..event_log import paging
from ..event_log.run_repository import not_found
from ..projections import lanes
from ..store import Store
from .reading import read
from .replays import Replay
from .tombstones import Removal

_ROOTS_AT_ONCE = 200
_RUNS_AT_ONCE = 2000
_MOST_RACES = 5


class Tree(NamedTuple):
    run_ids: set[str]
    changed_at: float
    refusal: ReinsError | None = None


def purgeable(store: Store, run_id: str) -> Tree:
    """Raises unless the run and its descendants could be purged just now."""
    tree = _tree(store, run_id, _waiters(store))
    if tree.refusal:
        raise tree.refusal
    _require_unneeded_by_parent(store, store.runs.get(run_id).run)
    return tree


def purge(store: Store, run_id: str) -> None:
    for _ in range(_MOST_RACES):
        if _remove(store, {run_id: purgeable(store, run_id)}):
            return
    raise RunStateError(
        f"Run {run_id} cannot be purged: it keeps changing, or its tables do not match its "
        "events. Check with: reins verify"
    )


def old_trees(store: Store, before: float) -> Iterator[dict[str, Tree]]:
    """Whole trees, by root, whose last event came before this time, in groups that go together."""
    after = ids.LOWEST
    while roots := read(store.database, "ended_roots", after=after, limit=_ROOTS_AT_ONCE):
        after, group, size = roots[-1][0], dict[str, Tree](), 0
        old = [root_id for root_id, changed_at in roots if plain(changed_at) < before]
        waiters = _waiters(store) if old else {}
        for root_id in old:
            with suppress(RunNotFoundError):  # Another purge has taken it.
                tree = _tree(store, root_id, waiters)
                if tree.refusal or tree.changed_at < before:
                    group[root_id], size = tree, size + len(tree.run_ids)
            if size >= _RUNS_AT_ONCE:
                yield group
                group, size = {}, 0
        yield group


def purge_group(store: Store, group: Mapping[str, Tree]) -> dict[str, Tree]:
    """Returns the trees that are gone, and those that were kept, each with its refusal."""
    wanted = {root_id: tree for root_id, tree in group.items() if not tree.refusal}
    with suppress(RunStateError, DamagedStreamError):
        if not wanted or _remove(store, wanted):
            return dict(group)
    outcome = dict(group)
    for root_id, tree in wanted.items():
        try:
            if not _remove(store, {root_id: tree}):
                raise RunStateError(f"Run {root_id} changed while it was being purged.")
        except (RunStateError, DamagedStreamError) as refusal:
            outcome[root_id] = tree._replace(refusal=refusal)
    return outcome


def _waiters(store: Store) -> dict[str, str]:
    endings = read(store.database, "unheard_endings", prefix=f"{lanes.CHILD_ENDED}%")
    return {lanes.subject(slot): waiter_id for slot, waiter_id in endings}


def _tree(store: Store, root_id: str, waiters: Mapping[str, str]) -> Tree:
    if not (rows := read(store.database, "tree", id=root_id)):
        raise not_found(root_id)
    tree = Tree({row[0] for row in rows}, max(plain(row[2]) for row in rows))
    for run_id, status, _ in rows:
        if not Status(status).has_ended:
            return tree._replace(refusal=_unfinished(root_id, run_id, status))
        if run_id in waiters:
            return tree._replace(refusal=_needed(root_id, waiters[run_id], run_id))
    return tree


def _remove(store: Store, trees: Mapping[str, Tree]) -> bool:
    """False if a tree is no longer as it was found."""
    removal, now = Removal(store), store.clock.seconds()
    for root_id, tree in trees.items():
        has_started_runs = False
        for run_id in tree.run_ids:
            replay = Replay.of(store, run_id, now)
            if replay is None or replay.run.modified_on.timestamp() > tree.changed_at + 1e-5:
                return False
            if not replay.run.has_ended:
                raise _unfinished(root_id, run_id, replay.run.status)
            has_started_runs |= bool(replay.run.progress.budget.started_workflows)
            removal.add(replay)
        # From here on, a run that starts another changes its version, which the commit checks.
        if has_started_runs and len(read(store.database, "tree", id=root_id)) != len(tree.run_ids):
            return False
    return removal.commit()


def _require_unneeded_by_parent(store: Store, child: Run) -> None:
    """A parent that can wait for runs may yet ask how this one ended, unless it has been told."""
    parent_id = child.progress.origin.parent_id
    tracked = parent_id and store.runs.find(parent_id)[0]
    if not tracked or (parent := tracked.run).has_ended:
        return
    definition = parent.definition
    if not (definition.code or any(isinstance(step, ChildWait) for step in definition.steps)):
        return
    for entry in paging.stream(store.database, parent.id):
        heard = entry.topic == ChildEnded.TOPIC and entry.event(store.database)
        if isinstance(heard, ChildEnded) and heard.child_id == child.id:
            return
    raise _needed(child.id, parent.id, child.id)


def _unfinished(root_id: str, run_id: str, status: str) -> RunStateError:
    subject = "it" if run_id == root_id else f"its descendant {run_id}"
    return RunStateError(
        f"Run {root_id} cannot be purged: {subject} is {status}. "
        f"Let it end, or use: reins workflow cancel {run_id}"
    )


def _needed(root_id: str, waiter_id: str, run_id: str) -> RunStateError:
    return RunStateError(
        f"Run {root_id} cannot be purged: the unfinished run {waiter_id} "
        f"has yet to learn how {'it' if run_id == root_id else run_id} ended."
    )
