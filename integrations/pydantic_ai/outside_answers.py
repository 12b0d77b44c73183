"""pydantic-ai's waits for an answer from outside, as signals."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta

from pydantic import JsonValue
from pydantic_ai import durable_exec as durable

from reins import SignalTimeoutError, WorkflowRun

from ..agent_steps.steps import Call
from .operations import is_final


@dataclass
class SignalWaiter(durable.ExternalEventWaiter):
    """A token is `RUN_ID:SIGNAL`, which is all that `app.signal` needs to answer."""

    run: WorkflowRun
    agent: str

    async def wait(
        self, name: str, *, ask: Callable[[str], Awaitable[JsonValue]], timeout: timedelta | None
    ) -> JsonValue:
        signal = f"answer-{self.run.uuid().hex}"
        token = f"{self.run.id}:{signal}"

        async def body() -> JsonValue:
            with durable.durable_unit_scope():
                return await ask(token)

        answer: JsonValue = await Call(f"{self.agent}.ask.{name}", body, is_final).result()
        if answer is None:
            try:
                answer = await self.run.wait_for_signal(signal, timeout)
            except SignalTimeoutError:
                raise durable.ExternalEventError(f"No answer came within {timeout}.") from None
        return answer
