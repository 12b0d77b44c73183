"""Lanes and slots, as the queue of due work spells them."""

import json
import secrets
from dataclasses import astuple
from functools import lru_cache

from ...domain.budgets.meters import Gate
from ...domain.scheduling.crash_isolation import Isolation
from ...domain.scheduling.due_work import ANY_WORKER, Lane

CHILD_ENDED = "ended:"
CANCEL = "cancel:"
TOP_UP = "top-up:"
MAIL = "mail"
TICK = "tick"
INBOX = "inbox-"


@lru_cache(maxsize=4096)
def to_text(lane: Lane) -> str:
    if lane == ANY_WORKER:
        return ""
    parts = [*lane[:-2], lane.gate and astuple(lane.gate), lane.isolation]
    while not parts[-1]:
        parts.pop()
    return json.dumps(parts, ensure_ascii=False, separators=(",", ":"))


@lru_cache(maxsize=4096)
def from_text(text: str) -> Lane:
    if not text:
        return ANY_WORKER
    queue, handler, code, unfit, gate, level = [*json.loads(text), *[None] * 5][:6]
    return Lane(
        str(queue), handler, code, tuple(unfit or ()), gate and Gate(*gate), Isolation(level or 0)
    )


def child_ended_slot(child_id: str) -> str:
    """Never the same twice: a retried child may end again while the first word is being handled."""
    return f"{CHILD_ENDED}{child_id}:{secrets.token_hex(4)}"


def subject(slot: str) -> str:
    """The child that ended, or the run that cancelled."""
    return slot.split(":")[1]
