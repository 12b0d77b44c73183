"""A stack is the shared budgets that one run draws on. Work starts only if it fits them all."""

from .. import arguments
from ..errors import ArgumentError

MAX_GIVEN = 8
MAX_WITH_INHERITED = 64

ChargeTo = str | tuple[str, ...]
"""As it was given, because a child's list is added to what it inherits and its one name is not."""


def checked(given: object, what: str) -> ChargeTo:
    if not isinstance(given, list | tuple):
        return arguments.name(given, what)
    stack = names(arguments.names(given, what))
    if not 1 <= len(stack) <= MAX_GIVEN:
        raise ArgumentError(f"{what} must list 1 to {MAX_GIVEN} shared budgets, not {len(stack)}.")
    return stack


def names(charge_to: ChargeTo | None) -> tuple[str, ...]:
    if isinstance(charge_to, tuple):
        return tuple(dict.fromkeys(charge_to))
    return (charge_to,) if charge_to else ()


def of_child(parents: ChargeTo | None, own: ChargeTo | None) -> ChargeTo | None:
    """A child keeps all of its parent's, or naming another would be a way round them."""
    if not (parents and isinstance(own, tuple)):
        return parents or own
    stack = names(names(parents) + own)
    if len(stack) > MAX_WITH_INHERITED:
        raise ArgumentError(
            f"A child would draw on {len(stack)} shared budgets, with those that it inherits. "
            f"The limit is {MAX_WITH_INHERITED}."
        )
    return stack
