"""What a run knows of the session that it was started for."""

from datetime import datetime
from typing import NamedTuple, Self

from ..failure import Failure
from ..values import ids


class SessionTie(NamedTuple):
    key: str
    id: str
    has_read: bool = False
    """Whether it has taken a signal. If not, starting another run could go on for ever."""
    unanswered: int = 0
    has_left: bool = False
    """Whether the session is no longer this run's, for good."""
    successor_id: str | None = None
    stopped_child: tuple[datetime | None, Failure] | None = None
    """Which end of this run came of a budget's stopping a run beneath it, and how that failed."""

    @classmethod
    def of(cls, key: str) -> Self:
        return cls(key, session_id(key))


def session_id(key: str) -> str:
    return ids.stream_id("session", key)
