"""What a function has asked for and the run has yet to hear, and the futures of its open steps."""

import asyncio
from collections import deque
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from ...application.builder import steps
from ...application.registry.blueprint import Blueprint
from ...domain.arguments import Duration
from ...domain.definitions.steps import AnyStep
from ...domain.definitions.steps.base import list_length
from ...domain.definitions.steps.signals import WaitForSignal
from ...domain.events.code import StepAbandoned, StepRequested
from ...domain.values.state import State
from .calls import CodeInvocation

ITEMS = "items"
"""The key under which a step finds its list."""


@dataclass(slots=True)
class Request:
    step: AnyStep
    input: dict[str, bytes] = field(default_factory=dict)
    invocation: CodeInvocation | None = None
    child: Blueprint | str | None = None

    def fits(self, event: StepRequested | StepAbandoned) -> bool:
        """Options and arguments may change. What is done, and to how many items, may not."""
        if not isinstance(event, StepRequested):
            return False
        is_alike = _identity(event.step) == _identity(self.step)
        return is_alike and (not self.input or _size(self.input) == _size(event.input))

    def __str__(self) -> str:
        return described(self.step, self.input)


@dataclass(slots=True)
class Abandonment:
    visit: int
    step: str
    invocation: CodeInvocation | None = None

    def fits(self, event: StepRequested | StepAbandoned) -> bool:
        return isinstance(event, StepAbandoned) and event.visit == self.visit

    def __str__(self) -> str:
        return f"giving up on {self.step!r}"


class Outcome(asyncio.Future[Any]):
    __slots__ = ("number", "request", "requests")

    number: int
    request: Request
    requests: "Requests"

    def cancel(self, msg: Any = None) -> bool:
        if was_pending := super().cancel(msg):
            self.requests.abandon(self.number)
        return was_pending


class Requests:
    def __init__(self) -> None:
        self.asked: deque[Request | Abandonment] = deque()
        self.open: dict[int, Outcome] = {}
        self.count = 0
        self.recorded_count = 0
        self.recorded_open: Container[int] = ()
        self.is_closed = False

    def ask(self, request: Request, loop: asyncio.AbstractEventLoop) -> asyncio.Future[Any]:
        """Steps are numbered in the order that they are asked for, as the run will number them."""
        if self.is_closed:
            return loop.create_future()
        self.count = number = self.count + 1
        if request.invocation and (number > self.recorded_count or number in self.recorded_open):
            request.invocation.freeze()
        outcome = self.open[number] = Outcome(loop=loop)
        outcome.number, outcome.request, outcome.requests = number, request, self
        self.asked.append(request)
        return outcome

    def sleep(
        self, duration: Duration, loop: asyncio.AbstractEventLoop, *, is_timeout: bool = False
    ) -> asyncio.Future[Any]:
        step = steps.delay(duration, "sleep")
        if is_timeout:
            step = step.model_copy(update={"is_timeout": True})
        return self.ask(Request(step), loop)

    def close_open(self) -> list[Outcome]:
        """The run has closed the steps that it knew of, and must be told to drop the others."""
        closed = list(self.open.values())
        heard = self.count - sum(isinstance(asked, Request) for asked in self.asked)
        for outcome in closed:
            if outcome.number > heard:
                self.abandon(outcome.number)
        self.open = {}
        return closed

    def abandon(self, number: int) -> None:
        if outcome := self.open.pop(number, None):
            request = outcome.request
            self.asked.append(Abandonment(number, request.step.name, request.invocation))

    def invocation(self, number: int) -> CodeInvocation | None:
        """Of a step that the run has open, though the function may have given it up since."""
        if outcome := self.open.get(number):
            return outcome.request.invocation
        given_up = (each for each in self.asked if isinstance(each, Abandonment))
        return {each.visit: each.invocation for each in given_up}[number]


def described(step: AnyStep, given: dict[str, bytes]) -> str:
    kind, _, handler = _identity(step)
    call = {"then": "step", "delay": "sleep"}.get(kind, kind)
    subject = repr(step.name) if handler == step.name else f"{handler!r} as {step.name!r}"
    return f"{call}({subject})" + (f" of {_size(given)}" if ITEMS in given else "")


def _identity(step: AnyStep) -> tuple[str, str, str]:
    calls = step.calls()
    kind = "receive" if type(step) is WaitForSignal and step.expects_reply else step.kind
    return kind, step.name, calls[0].handler if calls else step.name


def _size(given: dict[str, bytes]) -> int:
    return list_length(State(given), ITEMS)
