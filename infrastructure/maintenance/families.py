"""A run and its descendants, as the run list has them, and which of them are links of a chain.

In a chain each run starts the next and ends, so its tree may never end. It shows as a workflow's
name that comes up twice on the way down to an unfinished run.
"""

from collections import defaultdict
from typing import NamedTuple

from ...domain.status import Status
from ..database.base import Reader
from ..database.sql import plain
from ..event_log.run_repository import not_found
from .reading import read


class Member(NamedTuple):
    id: str
    parent_id: str | None
    workflow: str
    status: Status
    changed_at: float


class Family:
    def __init__(self, reader: Reader, root_id: str) -> None:
        self._children = defaultdict[str | None, list[Member]](list)
        rows = {row[0]: row for row in read(reader, "tree", id=root_id)}
        if root_id not in rows:
            raise not_found(root_id)
        for run_id, parent_id, workflow, status, changed_at in rows.values():
            member = Member(run_id, parent_id, workflow, Status(status), plain(changed_at))
            self._children[parent_id].append(member)
        (self.root,) = self._children[rows[root_id][1]]
        self.members = self._with_descendants([self.root])
        self._going_on: dict[str, set[str]] = {}
        """For a run that is unfinished or above one that is, the workflows on the way down."""
        self._chained: set[str] = set()
        for member in reversed(self.members):
            self._note(member)

    def is_ended_link(self, member: Member) -> bool:
        return member.status.has_ended and member.id in self._chained

    def split(self, link: Member) -> tuple[list[Member], list[Member]]:
        """The link with its branches that have wholly ended, and its children that have not."""
        children = self._children[link.id]
        ended = [child for child in children if child.id not in self._going_on]
        others = [child for child in children if child.id in self._going_on]
        return [link, *self._with_descendants(ended)], others

    def _with_descendants(self, members: list[Member]) -> list[Member]:
        """Parents come before their children."""
        for member in members:
            members.extend(self._children[member.id])  # The list is its own queue.
        return members

    def _note(self, member: Member) -> None:
        children = self._children[member.id]
        beneath = {name for child in children for name in self._going_on.get(child.id, ())}
        if beneath or not member.status.has_ended:
            self._going_on[member.id] = beneath | {member.workflow}
        if member.workflow in beneath or any(child.id in self._chained for child in children):
            self._chained.add(member.id)
