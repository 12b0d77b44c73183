"""What a function has heard and said in a round that is not yet committed.

A signal that arrives meanwhile makes the commit fail. The next try mostly tells the same outcomes
at other versions and times, and then the function need not be replayed.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from ...domain.events.code import CodeEvent, StepFailed
from ...domain.events.lifecycle import CompensationStarted
from ...domain.events.steps import StepCompleted
from ...domain.run.aggregate import RunEvent
from .messages import Reply
from .requests import Abandonment, Request

OUTCOMES = frozenset({StepCompleted, StepFailed, CompensationStarted})

_PLACE = {"originator_version", "timestamp", "as_of"}


@dataclass(slots=True)
class Draft:
    base: int
    """The version that was committed when the round began."""
    heard: list[RunEvent] = field(default_factory=list)
    asked: list[Request | Abandonment] = field(default_factory=list)
    published: dict[str, bytes] = field(default_factory=dict)
    replies: list[Reply] = field(default_factory=list)
    is_repeatable: bool = True
    """False once the function has seen a time or a version that another try would change."""
    is_refused: bool = False

    def news_in(self, events: Sequence[RunEvent], committed: int) -> list[RunEvent] | None:
        """The events less those already heard, or None if they tell another story.

        A repeat is stored with the deltas that it was first given, which later ones build on.
        """
        expected, news, repeats = deque(self.heard), [], []
        for event in events:
            if isinstance(event, CodeEvent):  # Another worker has taken the function on.
                return None
            if not expected or type(event) not in OUTCOMES:
                news.append(event)
            elif event.version <= committed or _gist(event) != _gist(expected.popleft()):
                return None
            else:
                repeats.append(event)
        if expected or not self.is_repeatable:
            return None
        for repeat, first in zip(repeats, self.heard, strict=True):
            if isinstance(repeat, StepCompleted) and isinstance(first, StepCompleted):
                repeat.store_as(first.deltas)
        return news


def _gist(event: RunEvent) -> object:
    return type(event), event.model_dump(exclude=_PLACE)
