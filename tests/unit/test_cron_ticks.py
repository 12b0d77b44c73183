"""A schedule neither misses nor doubles a tick when the clocks change."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from reins import ArgumentError
from reins.domain.scheduling.cron import next_tick

CHANGES = [
    ("America/New_York", "2031-03-09"),
    ("America/New_York", "2031-11-02"),
    ("Europe/London", "2031-03-30"),
    ("Europe/London", "2031-10-26"),
    ("Europe/Paris", "2031-03-30"),
    ("Europe/Paris", "2031-10-26"),
    ("Australia/Lord_Howe", "2031-04-06"),
    ("Australia/Lord_Howe", "2031-10-05"),
]


def ticks(cron, zone, day):
    """On that day, by the zone's clocks."""
    midnight = datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone))
    at, found = midnight.astimezone(UTC) - timedelta(seconds=1), []
    while (at := next_tick(cron, zone, at)) < midnight + timedelta(days=1):
        found.append(at)
    return found


@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.parametrize("time", ["30 1", "45 1", "0 2", "15 2", "30 2", "0 3"])
def test_a_daily_time_with_seconds_comes_once_when_the_clocks_change(zone, day, time):
    (minute,) = ticks(f"{time} * * *", zone, day)
    assert ticks(f"0 {time} * * *", zone, day) == [minute]
    assert ticks(f"10,59 {time} * * *", zone, day) == [
        minute + timedelta(seconds=seconds) for seconds in (10, 59)
    ]


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_an_interval_keeps_its_length_when_the_clocks_change(zone, day):
    found = ticks("20 */15 * * * *", zone, day)
    assert {b - a for a, b in pairwise(found)} == {timedelta(minutes=15)}


def test_a_schedule_set_in_the_repeated_hour_waits_for_the_next_day():
    second_time = datetime(2031, 11, 2, 6, 10, tzinfo=UTC)
    tick = next_tick("5 30 1 * * *", "America/New_York", second_time)
    assert tick == datetime(2031, 11, 3, 6, 30, 5, tzinfo=UTC)


@pytest.mark.parametrize("cron", ["60 * * * * *", "0 0 0 * * * *", "* * * *", ""])
def test_a_bad_expression_is_refused(cron):
    with pytest.raises(ArgumentError, match="is not a cron expression"):
        next_tick(cron, "UTC", datetime.now(UTC))
