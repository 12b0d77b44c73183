"""Lanes and slots, as the queue of due work spells them."""

import json
import secrets
from dataclasses import astuple, replace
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

_PARKED = "~"  # It sorts after every ready lane, so claims never meet a parked one.


@lru_cache(maxsize=4096)
def to_text(lane: Lane) -> str:
    """With a gate it is a parked lane, whose rows each have their own amount."""
    if lane == ANY_WORKER:
        return ""
    parts = [*lane[:-2], lane.gate and astuple(replace(lane.gate, amount=0)), lane.isolation]
    while not parts[-1]:
        parts.pop()
    text = json.dumps(parts, ensure_ascii=False, separators=(",", ":"))
    return _PARKED + text if lane.gate else text


def is_parked(text: str) -> bool:
    return text.startswith(_PARKED)


@lru_cache(maxsize=4096)
def from_text(text: str) -> Lane:
    if not text:
        return ANY_WORKER
    parts = json.loads(text.removeprefix(_PARKED))
    queue, handler, code, unfit, gate, level = [*parts, *[None] * 5][:6]
    return Lane(
        str(queue), handler, code, tuple(unfit or ()), gate and Gate(*gate), Isolation(level or 0)
    )


def child_ended_slot(child_id: str) -> str:
    """Never the same twice: a retried child may end again while the first word is being handled."""
    return f"{CHILD_ENDED}{child_id}:{secrets.token_hex(4)}"


def subject(slot: str) -> str:
    """The child that ended, or the run that cancelled."""
    return slot.split(":")[1]
