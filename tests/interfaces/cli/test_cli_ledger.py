"""The ledger on the command line."""

import csv
import io
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from reins import Worker

HOSTILE = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", 'plain, "quoted"\r\n\x1b[31m']


@pytest.fixture
def spend(local):
    @local.step
    def ask(state, ctx):
        with ctx.spend(40_000, labels={"model": state["model"]}) as hold:
            if state["cost"]:
                hold.settle(state["cost"], quantities={"=tokens": 7})

    def spend(model, cost, **options):
        flow = local.workflow("chat").then(ask, cost_units=0)
        run_id = flow.dispatch({"model": model, "cost": cost}, **options)
        Worker(local).run_until_idle()
        return run_id

    return spend


def table(outcome):
    return list(csv.reader(io.StringIO(outcome.text, newline="")))


def test_usage_is_printed_as_a_table_as_json_and_as_csv(bare, local, spend):
    local.set_cost_unit("usd")
    spend("small", 2500)
    by = ("usage", "--by", "workflow", "--by", "label:model")
    assert bare(*by).rows == ["WORKFLOW LABEL:MODEL COST =TOKENS", "chat small $0.0025 7"]
    assert bare(*by, "--format", "json").json == [
        {"keys": ["chat", "small"], "cost_units": 2500, "quantities": {"=tokens": 7}}
    ]
    assert table(bare(*by, "--format", "csv")) == [
        ["workflow", "label:model", "cost_units", "usd", "'=tokens"],
        ["chat", "small", "2500", "0.002500", "7"],
    ]
    assert "cannot be summed by 'week'" in bare("usage", "--by", "week").reason()
    assert "timezone must be" in bare("usage", "--timezone", "Nowhere").reason()


def test_text_that_starts_like_a_formula_stays_text(bare, spend):
    for text in HOSTILE:
        spend(text, 5, tenant=text)
    safe = {text if text.startswith("plain") else f"'{text}" for text in HOSTILE}
    sums = ("usage", "--by", "tenant", "--by", "label:model", "--format", "csv")
    _, *rows = table(bare(*sums))
    assert {row[0] for row in rows} == {row[1] for row in rows} == safe
    headings, *rows = table(bare("charges", "--format", "csv"))
    assert {row[headings.index("tenant")] for row in rows} == safe
    assert "\x1b" not in bare(*sums, terminal=True).text + bare("charges").text


def test_a_time_with_no_offset_is_in_the_given_zone(bare, local, spend):
    spend("small", 5)
    (charge,) = local.charges()
    there = charge.at.astimezone(ZoneInfo("Asia/Kathmandu")).replace(tzinfo=None)
    for since, count in ((there, 1), (there + timedelta(microseconds=1), 0)):
        found = bare(
            "usage", "--since", since.isoformat(), "--timezone", "Asia/Kathmandu", "--json"
        )
        assert len(found.json) == count
    as_printed = f"{charge.at:%Y-%m-%d %H:%M:%S} UTC"
    assert bare("charges", "--since", as_printed, "--timezone", "America/Lima", "--json").json


def test_an_estimate_is_found_and_corrected(bare, spend):
    spend("small", 5)
    run_id = spend("large", None)
    (charge,) = bare("charges", "--estimated", "--json").json
    assert "comes to 10000" in bare("correct-charge", charge["id"], "--cost-units", "0.01usd").text
    _, row = table(
        bare("usage", "--run-id", run_id[-8:], "--kind", "correction", "--format", "csv")
    )
    assert row == ["-30000"]
    assert "at least 0" in bare("correct-charge", charge["id"], "--cost-units", "-1").reason(2)


def test_a_forecast_gives_each_budgets_percentiles(bare, spend):
    for cost in (10, 20, 30, 50_000):
        spend("small", cost)
    command = ("budget", "forecast", "chat", "--max-cost-units", "45000")
    found = bare(*command, "--json").json
    assert (found["runs"], found["stopped"]) == (4, 1)
    assert found["percentiles"]["cost_units"] == {
        "median": 20,
        "p95": 50_000,
        "p99": 50_000,
        "max": 50_000,
    }
    assert "max_cost_units 40000 50000 50000 50000" in bare(*command).rows
    assert "No ended runs" in bare("budget", "forecast", "waits").err


def test_a_forecast_says_what_whole_trees_needed(bare, local):
    child = local.workflow("child").then(local.step(lambda: None, name="work", cost_units=4))
    head = local.workflow("head").start_workflows("items", child).wait_for_workflows()
    head.dispatch({"items": [1, 2, 3]})
    Worker(local).run_until_idle()
    rows = bare("budget", "forecast", "head").rows
    assert {"max_tree_cost_units 12 12 12 12", "max_tree_workflows 3 3 3 3"} <= set(rows)
