"""Bugs that commits which run side by side invite. The harness must catch each."""

import os

from reins.domain.commands import corrections
from reins.infrastructure.event_log import paging


def reader_passes_gaps() -> None:
    """It does not wait for the commits that are under way below the last position."""
    paging.last_position = lambda _: 2**62


def answer_before_flush() -> None:
    os.environ["PGOPTIONS"] = "-c synchronous_commit=off"


def correction_is_repeated() -> None:
    real = corrections.correct

    def correct(run, *rest):
        run.progress.corrections.clear()
        real(run, *rest)

    corrections.correct = correct


BUGS = {
    bug.__name__: bug for bug in (reader_passes_gaps, answer_before_flush, correction_is_repeated)
}
