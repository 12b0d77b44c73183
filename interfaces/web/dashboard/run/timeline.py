"""A run's latest attempts and waits, as bars on one scale of time."""

from datetime import datetime
from itertools import accumulate, pairwise
from typing import NamedTuple

from .attempt_spans import Ending, Span
from .history_cache import ActivitySoFar

_ROWS = 30
_WIDEST_WAIT = 0.25  # Of the time in which handlers ran. An hour's wait would leave them no room.


class Bar(NamedTuple):
    span: Span
    outcome: str
    note: str
    seconds: float
    left: float
    width: float


class Timeline(NamedTuple):
    bars: list[Bar]
    earlier: int
    is_to_scale: bool


def of(told: ActivitySoFar, now: datetime, most: int = _ROWS) -> Timeline:
    made = [span for span in told.spans if not span.is_left_behind]
    spans = made[-most:]
    endings = [s.ending if s.ending and s.ending.version <= told.version else None for s in spans]
    ends = [e.at if e else max(now, s.began_at) for s, e in zip(spans, endings, strict=True)]
    places, is_to_scale = _scale(spans, ends)
    bars = [
        Bar(
            span,
            _outcome(told, span, ending),
            ending.note if ending else "",
            (end - span.began_at).total_seconds(),
            places[span.began_at],
            round(places[end] - places[span.began_at], 2),
        )
        for span, ending, end in zip(spans, endings, ends, strict=True)
    ]
    return Timeline(bars, len(made) - len(spans), is_to_scale)


def _outcome(told: ActivitySoFar, span: Span, ending: Ending | None) -> str:
    if ending is None:
        return "running" if span.attempt else "waiting"
    is_undone = told.entries[span.number - 1].outcome(told.version) == "undone"
    return "undone" if is_undone and ending.outcome == "completed" else ending.outcome


def _scale(spans: list[Span], ends: list[datetime]) -> tuple[dict[datetime, float], bool]:
    """Where each moment lies, in percent."""
    moments = sorted({*ends, *(span.began_at for span in spans)})
    attempts = [(span.began_at, end) for span, end in zip(spans, ends, strict=True) if span.attempt]
    gaps = [
        ((b - a).total_seconds(), any(began <= a and b <= end for began, end in attempts))
        for a, b in pairwise(moments)
    ]
    widest = _WIDEST_WAIT * sum(seconds for seconds, is_busy in gaps if is_busy) or float("inf")
    lengths = [seconds if is_busy else min(seconds, widest) for seconds, is_busy in gaps]
    whole = sum(lengths) or 1
    places = (round(99 * length / whole, 2) for length in accumulate(lengths, initial=0))
    return dict(zip(moments, places, strict=False)), lengths == [seconds for seconds, _ in gaps]
