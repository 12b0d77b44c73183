"""A run keeps its unread signals and their keys in memory, so there is a limit to each."""

from ..definitions.steps.signals import SignalWait
from ..errors import PayloadError
from ..run.aggregate import Run
from ..values import sizes

MAX_UNREAD = 100_000
MAX_UNREAD_BYTES = 64 * sizes.MIB
MAX_KEYS = 250_000


def require_room(run: Run, name: str, payload: bytes, idempotency_key: str | None) -> None:
    progress = run.progress
    if idempotency_key is not None and len(progress.signal_keys) >= MAX_KEYS:
        raise PayloadError(
            f"Run {run.id} has reached the limit of {MAX_KEYS:,} idempotency keys for signals. "
            "Send this one with no key, or to a new run."
        )
    if not progress.signals or _is_awaited(run, name):
        return
    count, size = progress.signals.count, progress.signals.size
    if count >= MAX_UNREAD or size + len(payload) > MAX_UNREAD_BYTES:
        raise PayloadError(
            f"Run {run.id} has no room for the signal {name!r}. It has {count:,} unread "
            f"signals of {size:,} bytes in all, and the limit is {MAX_UNREAD:,} signals or "
            f"{MAX_UNREAD_BYTES // sizes.MIB} MiB. Send it again when the run has read some."
        )


def _is_awaited(run: Run, name: str) -> bool:
    """Other signals must not keep out the one that would let the run go on and read them."""
    steps = (step_run.step for step_run in run.progress.step_runs.awaiting_signal(name))
    return name not in run.progress.signals and any(
        isinstance(step, SignalWait) and name in step.signal_names() for step in steps
    )
