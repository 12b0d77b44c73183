"""The ticks of a schedule."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from reins.domain.commands import settings
from reins.domain.commands.settings import Setting
from reins.domain.errors import ArgumentError
from reins.domain.scheduling.cron import next_tick

from .vocabulary import START, after, run_id

NEW_YORK = ZoneInfo("America/New_York")


def ticks(cron, since, zone="UTC"):
    """The next two, in UTC."""
    first = next_tick(cron, zone, datetime.fromisoformat(f"{since}Z"))
    return [f"{tick:%F %R}" for tick in (first, next_tick(cron, zone, first))]


def test_the_next_tick_is_strictly_later():
    assert ticks("@hourly", "2030-01-01 05:00") == ["2030-01-01 06:00", "2030-01-01 07:00"]


def test_a_range_of_one_with_a_step_is_that_one():
    assert ticks("5-5/2 * * * *", "2030-01-01 05:00") == ["2030-01-01 05:05", "2030-01-01 06:05"]


def test_a_daily_tick_in_the_hour_that_is_skipped_still_comes():
    found = ticks("30 2 * * *", "2030-03-30 12:00", "Europe/Paris")
    assert found == ["2030-03-31 01:00", "2030-04-01 00:30"]


def test_a_daily_tick_in_the_hour_that_comes_twice_comes_once():
    found = ticks("30 2 * * *", "2030-10-26 12:00", "Europe/Paris")
    assert found == ["2030-10-27 00:30", "2030-10-28 01:30"]


@pytest.mark.parametrize("cron", ["every day", "61 * * * *", "0 0 30 2 *"])
def test_an_expression_that_gives_no_tick_is_refused(cron):
    with pytest.raises(ArgumentError, match="cron expression"):
        next_tick(cron, "UTC", START)


def test_ticks_that_were_missed_start_one_run_in_all():
    setting = Setting("id", None, START)
    rules = {"schedule": "s", "workflow": "w", "cron": "@hourly", "timezone": "UTC"}
    settings.schedule(setting, next_tick_at=after(3600), **rules)
    late = Setting("id", setting.new_event, after(5.5 * 3600))
    settings.tick(late, late.latest, run_id(1))
    assert late.new_event.next_tick_at == after(6 * 3600)


@pytest.mark.parametrize(
    ("macro", "tick"),
    [
        ("@hourly", (2026, 3, 4, 11)),
        ("@daily", (2026, 3, 5)),
        ("@midnight", (2026, 3, 5)),
        ("@weekly", (2026, 3, 8)),
        ("@monthly", (2026, 4, 1)),
        ("@yearly", (2027, 1, 1)),
        ("@annually", (2027, 1, 1)),
    ],
)
def test_a_macro_ticks_at_the_start_of_its_period(macro, tick):
    wednesday = datetime(2026, 3, 4, 10, 30, tzinfo=NEW_YORK)
    assert next_tick(macro, NEW_YORK.key, wednesday) == datetime(*tick, tzinfo=NEW_YORK)
