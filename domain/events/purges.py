"""What is left of runs that were purged."""

from .base import Event


class RunsPurged(Event):
    """A tombstone, alone in its stream. It holds sums, and none of the runs' values."""

    run_ids: list[str]
    tallies: list[tuple[str, int, str, str, str, str, int]]
    """What the runs had added to the dashboards: the fields of a `Tally`, and an amount."""
    spent: list[tuple[str, int, int]]
    """What they had put on each meter, with the start of the minute if that can matter."""
    ceilings: dict[str, int]
    """The limits of the trees that they headed, under which a fork may still be running."""
