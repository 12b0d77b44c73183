"""Bugs that commits which run side by side invite. The harness must catch each."""

import os
import secrets

from reins.domain.commands import corrections, sessions
from reins.domain.values import ids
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


def budgets_forget() -> None:
    """Every warning and every top-up passes for a new one."""
    real = ids.stream_id

    def stream_id(kind: str, name: str) -> str:
        return real(kind, secrets.token_hex(8) if kind in ("warning", "top_up") else name)

    ids.stream_id = stream_id


def mail_is_not_passed_on() -> None:
    sessions.passes_mail_on = lambda run: False


BUGS = {
    bug.__name__: bug
    for bug in (
        reader_passes_gaps,
        answer_before_flush,
        correction_is_repeated,
        budgets_forget,
        mail_is_not_passed_on,
    )
}
