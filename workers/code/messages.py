"""The messages that a function has received, and the replies that it owes or has given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from ...domain.values import codec

Payload = TypeVar("Payload")


class Reply(NamedTuple):
    token: str
    value: bytes
    last_visit: int


@dataclass(slots=True)
class Replies:
    owed: dict[int, str] = field(default_factory=dict)
    """The tokens of unanswered messages, by the number of the step that received each."""
    recorded: set[str] = field(default_factory=set)
    """The tokens of replies in the history that the function has yet to give again."""
    unrecorded: list[Reply] = field(default_factory=list)

    def give(self, visit: int, value: bytes, last_visit: int, *, is_live: bool) -> None:
        token = self.owed.get(visit)
        if token in self.recorded:
            self.recorded.remove(self.owed.pop(visit))
        elif token and is_live:
            self.unrecorded.append(Reply(self.owed.pop(visit), value, last_visit))

    def unanswered(self) -> tuple[str, ...]:
        return tuple(token for token in self.owed.values() if token not in self.recorded)


class Message(Generic[Payload]):
    """A signal whose sender may be waiting for a reply."""

    __slots__ = ("_reply", "payload", "receipt_id")

    def __init__(self, payload: Payload, receipt_id: str, reply: Callable[[bytes], None]) -> None:
        self.payload = payload
        self.receipt_id = receipt_id
        self._reply = reply

    def reply(self, value: object = None) -> None:
        """Answer the sender, once the function next waits. Only the first reply counts."""
        self._reply(codec.encode_data(value, "The reply"))

    def __repr__(self) -> str:
        return f"Message({self.payload!r})"
