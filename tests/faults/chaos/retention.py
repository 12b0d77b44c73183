"""Clearing all that a campaign has left, while the workers that purge it are killed."""

from collections.abc import Iterator

from reins import Reins, Usage

SECONDS = 1
FAULTS = ("worker killed", "connections cut", "cut after a commit", "file cannot grow")
"""Those whose cure does not wait for steps, since there are none."""


def sums(app: Reins) -> list[Usage]:
    return app.usage(["shared_budget", "tenant", "workflow", "label:price"])


def breaches(app: Reins, before: list[Usage]) -> Iterator[str]:
    if (after := sums(app)) != before:
        yield f"the sums {[each for each in before if each not in after][:3]} have changed"
    if charge := next(iter(app.charges()), None):
        yield f"{charge} has outlived its run"
