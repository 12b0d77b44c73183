"""The work that every engine is given."""

from typing import Any

State = dict[str, Any]
Metrics = dict[str, float]

STATE: State = {"count": 0, "pad": "x" * 177}  # 200 bytes as JSON
STEPS_PER_RUN = 10
TOKEN = " token"


def advance(state: State) -> State:
    return {**state, "count": state["count"] + 1}


def join(branches: list[State]) -> State:
    return {**STATE, "count": sum(branch["count"] for branch in branches)}


def require(found: object, expected: object) -> None:
    if found != expected:
        raise RuntimeError(f"Expected {expected}, and got {found}.")
