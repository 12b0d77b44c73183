"""A process that may not write gets the same answers, however far the ledger trails the log."""

from datetime import timedelta

import pytest

from reins import Reins, Worker
from reins.application.reins import runtime_of
from reins.infrastructure.statistics import counting
from support.sql import role_with, with_settings

from .books import hold_of, lines, total


@pytest.fixture
def copy(url):
    is_file = url.startswith("sqlite")
    setting = "mode=ro" if is_file else "options=-cdefault_transaction_read_only%3Don"
    with Reins(f"{url}{'&' if '?' in url else '?'}{setting}") as copy:
        yield copy


@pytest.fixture
def stop_counting(monkeypatch):
    return lambda: monkeypatch.setattr(counting, "catch_up", lambda *_, **__: True)


def test_a_copy_adds_what_the_ledger_has_yet_to_store(
    app, copy, sandbox, spend, stop_counting, monkeypatch
):
    app.set_budget_template("org:*", 1000)
    first = spend((30, None, "a"), (9, None, "a"), charge_to="org:1")
    estimate = hold_of(app, first)
    stop_counting()
    monkeypatch.setattr(counting, "_EVENTS_PER_PAGE", 3)
    app.correct_charge(estimate.id, 10)
    sandbox.jump(timedelta(minutes=20))
    middle = sandbox.now()
    second = spend((8, 5, "new"), (7, None, "a"), charge_to=["org:2", "org:1"], tenant="t")
    sandbox.jump(timedelta(days=2))
    spend((4, 4, "a"))

    def answers(reader):
        questions = [
            *({}, {"run_id": first}, {"run_id": second}, {"shared_budget": "org:2"}),
            *({"estimated": True}, {"estimated": False}, {"kind": "correction"}),
            *({"since": middle}, {"until": middle}, {"tenant": "t", "shared_budget": "org:1"}),
        ]
        by = ["shared_budget", "label:model", "day"]
        return [([*reader.charges(**each)], reader.usage(by, **each)) for each in questions]

    read = answers(copy)
    assert lines(copy, estimated=True) == [("hold", 9), ("hold", 7)]
    assert counting.lag(runtime_of(app).store) > 10
    monkeypatch.undo()
    assert read == answers(app) == answers(copy)


def test_a_charge_that_is_stored_during_the_listing_comes_once(
    app, copy, spend, stop_counting, monkeypatch
):
    stop_counting()
    spend((9, 4, "a"))
    listing = copy.charges()
    monkeypatch.undo()
    assert total(app) == 5
    assert [charge.cost_units for charge in listing] == [4, 1]


def test_an_accountant_needs_only_the_right_to_select(postgres_url, stop_counting):
    stop_counting()
    with Reins(postgres_url) as app:
        app.workflow("w").then(app.step(lambda: None, name="s", cost_units=3)).dispatch()
        Worker(app).run_until_idle()
    with (
        role_with(postgres_url, "SELECT ON ALL TABLES IN SCHEMA public") as role,
        Reins(with_settings(postgres_url, role=role)) as accountant,
    ):
        assert total(accountant) == 3
