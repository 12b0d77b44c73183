"""Running an agent's calls as steps, and asking a person about them.

The agent's loop runs in the workflow's function. Each call that it wants is a closure, which one
handler runs. That needs no serialising: a worker has replayed the function before it runs a step.
"""

import hashlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from weakref import WeakSet

from reins import (
    ArgumentError,
    Context,
    NonRetryableError,
    Reins,
    RetryLater,
    StepFailedError,
    WorkflowRun,
    current_context,
    current_run,
)

from ..llm import AsyncMeteredClient
from . import errors
from .journal import Body, Journal, current_journal

Options = Mapping[str, Any]
"""For `run.options`."""

_HANDLER = "reins.agent"
_OPTIONS = ("cost_units", "max_attempts", "backoff", "timeout")
_MAX_NAME_LENGTH = 255
_PASSING_STATUSES = (408, 409, 429)

_logger = logging.getLogger("reins")
_prepared = WeakSet[Reins]()


def prepare(app: Reins) -> None:
    """Give the app the handler that runs every agent's calls."""
    if not isinstance(app, Reins):
        raise ArgumentError(f"An agent's steps need a Reins app, not a {type(app).__name__}.")
    if app not in _prepared:
        app.step(_run, name=_HANDLER)
        _prepared.add(app)
        if current_run():
            _logger.warning(
                "An agent was first made durable inside a workflow. Do it at import, or a "
                "worker that has just started cannot take over the agent's steps."
            )


def is_durable() -> bool:
    """Whether this is a workflow's function, or a tool that runs as a step."""
    return bool(current_run() or current_journal.get())


@dataclass(frozen=True, slots=True)
class Call:
    name: str
    body: Body
    is_final: Callable[[Exception], bool]
    """Says of an error that another attempt would be of no use."""
    options: Options | None = None
    is_tool: bool = False
    given: Callable[[], object] | None = None
    """What tells this call from the others inside a tool. Without it, it is repeated there."""

    def __deepcopy__(self, memo: object) -> Self:
        """A step is given a copy of its arguments, but a closure must stay as it is."""
        return self

    async def stored(self) -> Any:
        return _storable(await self.body())

    async def result(self) -> Any:
        if run := current_run():
            options = {"cost_units": 0, **(self.options or {}), "name": _fitted(self.name)}
            try:
                return await run.options(**options).step(_HANDLER, self)
            except StepFailedError as failed:
                raise errors.restored(failed) from None
        if self.given and (journal := current_journal.get()):
            return await journal.call(self.name, self.given(), self.stored)
        return await self.body()


async def _run(call: Call, ctx: Context):  # type: ignore[no-untyped-def]
    if call.is_tool:
        current_journal.set(Journal(ctx))
    try:
        return await call.stored()
    except RetryLater:
        raise
    except Exception as error:
        if call.is_final(error) and not isinstance(error, NonRetryableError):
            raise errors.as_final(error) from error
        errors.describe(error)
        raise


def emit(text: str) -> None:
    """What an agent says inside a tool is for that tool, and not for the run's readers."""
    if text and not current_journal.get() and (ctx := current_context()):
        ctx.emit(_storable(text))


def _storable(value: Any) -> Any:
    """JSON can hold half of a surrogate pair, but Reins cannot, and the reply has been paid for."""
    if type(value) is str and not value.isascii():
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if type(value) is dict:
        return {_storable(key): _storable(inner) for key, inner in value.items()}
    return [*map(_storable, value)] if type(value) is list else value


def checked(options: object, what: str) -> Options:
    if options is None:
        return {}
    if not isinstance(options, Mapping) or not set(options).issubset(_OPTIONS):
        raise ArgumentError(f"{what} must be a dict with any of {', '.join(_OPTIONS)}: {options!r}")
    return dict(options)


def is_rejection(status_code: int) -> bool:
    """Whether the provider would answer the same request in the same way again."""
    return 400 <= status_code < 500 and status_code not in _PASSING_STATUSES


class Verdict(NamedTuple):
    is_approved: bool
    reason: str | None
    """The decision's data, if that is text or has text under "reason"."""


async def ask(run: WorkflowRun, agent: str, tool: str, call_id: str, arguments: object) -> Verdict:
    name = _fitted(f"{agent}.tool.{tool}:{call_id}")
    decision = await run.wait_for_decision(name, about=arguments)
    data = decision["data"]
    reason = data.get("reason") if isinstance(data, dict) else data
    return Verdict(decision["outcome"] == "approved", reason if isinstance(reason, str) else None)


def is_metered(sdk_client: object) -> bool:
    return isinstance(getattr(sdk_client, "_client", None), AsyncMeteredClient)


class MeteringCheck:
    """Warns once of each model that could spend without a hold."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, str]] = set()

    def __call__(self, agent: str, model: str, sdk_client: object) -> None:
        if (run := current_run()) and run.is_replaying:
            return
        if not is_metered(sdk_client) and (agent, model) not in self._seen:
            self._seen.add((agent, model))
            _logger.warning(
                "The model %r of the agent %r is not metered, so no budget limits what it spends. "
                "Give its client http_client=AsyncMeteredClient(), from reins.integrations.llm.",
                model,
                agent,
            )


def _fitted(name: str) -> str:
    """A provider chooses the ids of calls, and some put a long signature in them."""
    if len(name) <= _MAX_NAME_LENGTH and name.isprintable():
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:16]
    return f"{''.join(filter(str.isprintable, name))[: _MAX_NAME_LENGTH - 17]}~{digest}"
