"""Dollars as cost units, and costs as people read and type them."""

from decimal import Decimal, localcontext

import pytest

from reins import ArgumentError, usd
from reins.domain.budgets.units import CostUnit


@pytest.mark.parametrize(
    ("dollars", "units"),
    [
        *[(form, 250_000) for form in ("0.25", " $0.25 ", ".25 USD", 0.25, Decimal("0.25"))],
        *[(2, 2_000_000), ("$1,234.50", 1_234_500_000), (0, 0), (-0.0, 0)],
        *[(0.07, 70_000), (1.1, 1_100_000), (1e-7, 1), ("1e-999999999", 1)],
        ("1.000000000000000000000000000000000000000000000000001", 1_000_001),
    ],
)
def test_dollars_are_read_as_written_and_rounded_up(dollars, units):
    with localcontext(prec=3):
        assert (usd(dollars), type(usd(dollars))) == (units, int)


@pytest.mark.parametrize(
    ("dollars", "cause"),
    [
        *[(each, "negative") for each in (-1, "-0.0000001", "$-2")],
        *[(each, "finite") for each in (float("inf"), "nan", Decimal("sNaN"))],
        *[(each, "must be a number") for each in (True, None, "", "$", "0,25", "ten", [1], b"1")],
        *[(each, "at most") for each in (10**10, "1e999999999")],
    ],
)
def test_what_is_no_amount_is_refused_with_the_cause(dollars, cause):
    with pytest.raises(ArgumentError, match=cause):
        usd(dollars)


@pytest.mark.parametrize(
    ("unit", "units", "text"),
    [
        *[("usd", 1, "$0.000001"), ("usd", 1_500_000, "$1.50"), ("usd", 10**9, "$1,000.00")],
        *[("tokens", 1200, "1,200 tokens"), (None, 1200, "1200")],
    ],
)
def test_a_cost_can_be_typed_as_it_is_shown(unit, units, text):
    assert CostUnit(unit).shown(units) == text
    assert CostUnit(unit).parsed(text, "It") == CostUnit(unit).parsed(str(units), "It") == units


@pytest.mark.parametrize(("unit", "text"), [("usd", "2.50"), ("tokens", "$2"), (None, "2 tokens")])
def test_a_cost_that_could_mean_something_else_is_refused(unit, text):
    with pytest.raises(ArgumentError, match="whole number"):
        CostUnit(unit).parsed(text, "It")
