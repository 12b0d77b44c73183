"""What people type: amounts, durations, times, schedules, receipts and JSON."""

import json
import math
from datetime import UTC, datetime
from fractions import Fraction

import pytest
import typer

from reins import ArgumentError, NoReplyError, usd
from reins.domain import arguments
from reins.domain.budgets.units import CostUnit
from reins.domain.scheduling import cron
from reins.domain.values.receipts import ReceiptId
from reins.integrations.llm import Price
from reins.interfaces import json_text
from reins.interfaces.cli.filters import read_time

from .mutations import ODD_JSON, garbled, retyped

NOW = datetime(2031, 3, 30, 0, 59, tzinfo=UTC)


def one_of(*samples):
    return lambda chance: retyped(chance, chance.choice(samples))


def test_dollars(fuzz):
    def make(chance):
        texts = one_of("0.25", "$1,234.50", "12 USD", "1e-7", "9007199254.740992")
        return chance.choice(ODD_JSON) if chance.random() < 0.05 else texts(chance)

    def read(given):
        units = usd(given)
        assert CostUnit("usd").parsed(CostUnit("usd").shown(units), "It") == units
        assert Price(given).input == given
        plain = "".join(sign for sign in str(given).lower() if sign not in "$,_usd")
        if "e" not in plain and len(plain) < 1000:
            assert units == math.ceil(Fraction(plain) * 10**6)

    fuzz(500, make, read, ArgumentError)


@pytest.mark.parametrize("unit", [None, "usd", "tokens"])
def test_costs(fuzz, unit):
    def read(text):
        units = arguments.count(CostUnit(unit).parsed(text, "It"), "It", least=0)
        if "$" not in text and "usd" not in text.lower():
            assert units == int("".join(filter(str.isdecimal, text)))

    fuzz(200, one_of("1200", "1,200 tokens", "2.50usd", "$3"), read, ArgumentError)


def test_ages_and_times(fuzz):
    def read(text):
        assert read_time(text).utcoffset() is not None

    make = one_of("90s", "1.5 h", "30d", "2031-03-01", "2031-03-01T14:30+01:00", "20310301 14 UTC")
    fuzz(500, make, read, typer.BadParameter)


def test_schedules(fuzz):
    def make(chance):
        crons = "*/5 0-6 * * MON-FRI", "30 2 L * *", "*/20 0 9 1,15 JAN 5#2", "@daily"
        if chance.random() < 0.2:
            return chance.choice(crons), retyped(chance, "Europe/Paris")
        return retyped(chance, chance.choice(crons))[: arguments.MAX_NAME_LENGTH], "Europe/Paris"

    def read(given):
        assert cron.next_tick(*given, NOW) > NOW

    fuzz(300, make, read, ArgumentError)


def test_receipts(fuzz):
    def read(text):
        assert str(ReceiptId.of(text)) == text

    make = one_of("0199aaaa-0000-7000-8000-000000000000.00000002deadbeef")
    fuzz(200, make, read, NoReplyError)


def test_json(fuzz):
    sample = {"név": ["日本語 🙂", -12.5e3, None, True], "path": "C:\\x\n", "more": {"n": 1}}

    def make(chance):
        text = json.dumps(sample, indent=chance.choice((None, 2)), ensure_ascii=False)
        encoding = chance.choice(("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"))
        if chance.random() < 0.3:
            return garbled(chance, text.encode(encoding))
        return retyped(chance, text).encode(encoding)

    def read(data):
        assert repr(json_text.parse(data, "here")) == repr(json.loads(data))

    fuzz(500, make, read, ArgumentError)
