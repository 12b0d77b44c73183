"""Which runs may be purged: trees that have ended, and the ended links of chains that go on.

Nothing unfinished may need them. A damaged run goes only when it is asked for by id.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple
from uuid import UUID

from ...domain.definitions.steps.children import ChildWait
from ...domain.errors import (
    DamagedStreamError,
    DatabaseError,
    ReinsError,
    RunNotFoundError,
    RunStateError,
    WorkflowNotFoundError,
)
from ...domain.events.steps import ChildEnded
from ...domain.status import Status
from ...domain.values import ids
from ..database.sql import plain
from ..database.writes import Write
from ..event_log import paging
from ..inbox import inbox_commands
from ..projections import lanes
from ..store import Store
from .families import Family, Member
from .reading import read, streams
from .replays import Replay
from .tombstones import Removal

_PAGE_SIZE = 200
_RUNS_AT_ONCE = 200
_MOST_RACES = 5

Rest = Callable[[], object]


class Root(NamedTuple):
    member: Member
    has_children: bool


class Tree(NamedTuple):
    run_ids: set[str]
    changed_at: float
    refusal: ReinsError | None = None
    spared: frozenset[str] = frozenset()
    """The children of these runs through which a chain goes on."""


def purgeable(store: Store, run_id: str) -> Tree:
    """Raises unless the run and what goes with it could be purged just now."""
    if _damaged_first_command(store, run_id):
        return Tree({run_id}, 0)
    family, is_stuck = Family(store.database, run_id), partial(_is_stuck, store)
    members, spared = family.members, list[Member]()
    if family.is_ended_link(family.root):
        members, spared = family.split(family.root)
        for (ancestor_id,) in read(store.database, "unfinished_ancestors", id=run_id):
            raise RunStateError(
                f"Run {run_id} cannot be purged: its chain goes on, and cancelling the unfinished "
                f"run {ancestor_id} above it would then no longer stop the chain."
            )
    tree = _tree(members, spared, _waiters(store), is_stuck)
    if tree.refusal:
        raise tree.refusal
    if not is_stuck(run_id):
        _require_unneeded_by_parent(store, family.root)
    return tree


def purge(store: Store, run_id: str) -> None:
    for _ in range(_MOST_RACES):
        if number := _damaged_first_command(store, run_id):
            if _drop_command(store, run_id, number):
                return
        elif _remove(store, {run_id: purgeable(store, run_id)}, takes_damaged=True):
            return
    raise RunStateError(
        f"Run {run_id} cannot be purged: it keeps changing, or its tables do not match its "
        "events. Check with: reins verify"
    )


def old_trees(store: Store, before: float) -> Iterator[dict[str, Tree]]:
    """What had its last event before this time, by root, in groups that go together."""
    for roots in old_roots(store, before):
        yield from trees_of(store, roots, before)


def old_roots(store: Store, before: float, below: str = ids.HIGHEST) -> Iterator[list[Root]]:
    """A list for each page of ended runs, in the order of their ids."""
    after = ids.LOWEST
    while rows := read(store.database, "ended_runs", after=after, below=below, limit=_PAGE_SIZE):
        after = rows[-1][0]
        yield [
            Root(Member(run_id, parent_id, name, Status(status), plain(at)), bool(has_children))
            for run_id, parent_id, name, status, at, is_root, has_children in rows
            if is_root and plain(at) < before
        ]


def trees_of(store: Store, roots: Sequence[Root], before: float) -> Iterator[dict[str, Tree]]:
    group, size, waiters = dict[str, Tree](), 0, _waiters(store) if roots else {}
    for root, has_children in roots:
        with suppress(RunNotFoundError):  # Another purge has taken it.
            if has_children:
                tree = _old_part(Family(store.database, root.id), before, waiters)
            else:
                tree = _tree([root], [], waiters)
            if tree.refusal or tree.changed_at < before:
                group[root.id], size = tree, size + len(tree.run_ids)
        if size >= _RUNS_AT_ONCE:
            yield group
            group, size = {}, 0
    yield group


def purge_group(
    store: Store, group: Mapping[str, Tree], rest: Rest | None = None
) -> dict[str, Tree]:
    """Returns the trees that are gone, and those that were kept, each with its refusal.

    Retention gives `rest`, which is called between one run's replay and the next.
    """
    wanted = {root_id: tree for root_id, tree in group.items() if not tree.refusal}
    with suppress(RunStateError, DamagedStreamError):
        if not wanted or _remove(store, wanted, rest):
            return dict(group)
    outcome = dict(group)
    for root_id, tree in wanted.items():
        try:
            if not _remove(store, {root_id: tree}, rest):
                raise RunStateError(f"Run {root_id} changed while it was being purged.")
        except RunStateError as refusal:
            outcome[root_id] = tree._replace(refusal=refusal)
        except DamagedStreamError as damage:
            way_out = f"Restore it from a backup, or erase it with: reins purge {root_id}"
            refused = DatabaseError(f"{str(damage).rstrip('.')}. {way_out}")
            outcome[root_id] = tree._replace(refusal=refused)
    return outcome


def _damaged_first_command(store: Store, stream_id: str) -> int | None:
    """Its number, if it is the dispatch of a run that has yet to begin, or a session's signal."""
    try:
        inbox_commands.oldest(store.database, [stream_id])
    except DamagedStreamError:
        store.database.cipher.require_keys()  # Or it is sound, and this process lacks its key.
        if not read(store.database, "remains", id=stream_id):
            waiting = store.database.fetch("oldest_commands", ids=json.dumps([stream_id]))
            return int(waiting[0][1]) if waiting else None
    return None


def _drop_command(store: Store, stream_id: str, number: int) -> bool:
    """A run's signals go with its dispatch. A session's other signals stay."""
    if UUID(stream_id).version == 7:
        (removal := Removal(store)).add_unbegun(stream_id)
        return removal.commit()
    inbox_commands.remove(write := Write(), stream_id, number)
    return store.writer.commit(write) is None


def _waiters(store: Store) -> dict[str, str]:
    endings = read(store.database, "unheard_endings", prefix=f"{lanes.CHILD_ENDED}%")
    return {lanes.subject(slot): waiter_id for slot, waiter_id in endings}


def _tree(
    members: list[Member],
    spared: list[Member],
    waiters: Mapping[str, str],
    is_stuck: Callable[[str], bool] = lambda run_id: False,
) -> Tree:
    root_id, run_ids = members[0].id, {member.id for member in members}
    changed_at = max(member.changed_at for member in members)
    tree = Tree(run_ids, changed_at, spared=frozenset(member.id for member in spared))
    for member in members:
        if not member.status.has_ended and not is_stuck(member.id):
            return tree._replace(refusal=_unfinished(root_id, member.id, member.status))
        if waiters.get(member.id, root_id) not in run_ids and not is_stuck(member.id):
            return tree._replace(refusal=_needed(root_id, waiters[member.id], member.id))
    return tree


def _old_part(family: Family, before: float, waiters: Mapping[str, str]) -> Tree:
    """The whole tree, or else a chain's links from its first up to one that must stay."""
    if not family.is_ended_link(family.root):
        return _tree(family.members, [], waiters)
    members, spared, ahead = list[Member](), list[Member](), [family.root]
    while ahead:
        if family.is_ended_link(link := ahead.pop()):
            own, following = family.split(link)
            tree = _tree(own, following, waiters)
            if not tree.refusal and tree.changed_at < before:
                members += own
                ahead += following
                continue
        spared.append(link)
    return _tree(members, spared, waiters) if members else tree


def _is_stuck(store: Store, run_id: str) -> bool:
    """It cannot be loaded, so it can neither be cancelled nor tell anyone how it ended."""
    try:
        store.runs.find(run_id)
        inbox_commands.oldest(store.database, [run_id])
    except (DamagedStreamError, WorkflowNotFoundError):
        return True
    return False


def _remove(
    store: Store,
    trees: Mapping[str, Tree],
    rest: Rest | None = None,
    *,
    takes_damaged: bool = False,
) -> bool:
    """False if a tree is no longer as it was found."""
    removal, now = Removal(store, is_routine=bool(rest)), store.clock.seconds()
    pause: Rest = rest or (lambda: None)
    histories = streams(store.database, [each for tree in trees.values() for each in tree.run_ids])
    for root_id, tree in trees.items():
        has_started_runs = False
        for run_id in tree.run_ids:
            pause()
            try:
                replay = Replay.of_entries(store, next(histories), now)
                if replay is None or replay.run.modified_on.timestamp() > tree.changed_at + 1e-5:
                    return False
                if not replay.run.has_ended:
                    inbox_commands.oldest(store.database, [run_id])  # Raises if one is damaged.
                    raise _unfinished(root_id, run_id, replay.run.status)
            except DamagedStreamError:
                if not takes_damaged:
                    raise
                if not removal.add_damaged(run_id, tree.changed_at):
                    return False
                has_started_runs = True  # For all that can be told.
            else:
                has_started_runs |= bool(replay.run.progress.budget.started_workflows)
                removal.add(replay, spares_descendants=bool(tree.spared))
        # From here on, a run that starts another changes its version, which the commit checks.
        if has_started_runs and not _has_the_same_runs(store, root_id, tree):
            return False
    return removal.commit()


def _has_the_same_runs(store: Store, root_id: str, tree: Tree) -> bool:
    rows = read(store.database, "tree", id=root_id)
    found = {row[0] for row in rows if row[0] == root_id or row[1] in tree.run_ids}
    return found - tree.spared == tree.run_ids


def _require_unneeded_by_parent(store: Store, child: Member) -> None:
    """A parent that can wait for runs may yet ask how this one ended, unless it has been told."""
    if not child.parent_id or not read(store.database, "unfinished", id=child.parent_id):
        return
    parent = store.runs.get(child.parent_id).run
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
