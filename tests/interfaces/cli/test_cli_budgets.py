"""Stacks, templates, top-ups and dollars on the command line."""

import pytest

from reins import Worker, usd


@pytest.fixture
def chat(app):
    ask = app.step(name="ask", cost_units=usd("0.75"))(lambda: None)
    app.register(app.workflow("chat").max_cost_units(usd(1)).then(ask).then(ask))
    Worker(app).run_until_idle()  # That publishes it.


def test_costs_are_typed_and_shown_in_dollars_and_stay_units_in_json(app, cli, chat):
    assert "$0.25" in cli("budget", "set-unit", "usd").text
    assert cli("budget", "set", "org", "--max-cost-units", "$500", "--warn-at", 0.001).text
    assert cli("budget", "set-template", "user:*", "--max-cost-units", "0.5usd").rows[1] == (
        "user:* $0.50 none"
    )
    run_id = cli("workflow", "dispatch", "chat", "--charge-to=org", "--charge-to=user:7").rows[0]
    Worker(app).run_until_idle()
    status = cli("workflow", "status", run_id).rows
    assert "charged to org, user:7" in status
    assert any("'user:7' allows $0.50, and it needs $0.75." in row for row in status)

    top_up = ("budget", "top-up", "user:7", "--cost-units", "2usd", "--idempotency-key", "pay-1")
    assert [cli(*top_up, "--json").json["max_cost_units"] for _ in range(2)] == [2_500_000] * 2
    Worker(app).run_until_idle()
    raised = cli("workflow", "raise-budget", run_id, "--max-cost-units", "1.50usd").text
    assert "max_cost_units to $1.50" in raised
    Worker(app).run_until_idle()

    timeline = cli("workflow", "timeline", run_id).text
    assert "'org' has used $0.75 of $500.00" in timeline
    assert " $1.50 " in cli("workflow", "list").text
    assert (
        cli("budget", "list")
        .rows[2]
        .endswith("$1.50 / $2.50 $0.00 none follows user:*, topped up by $2.00")
    )


def test_overriding_a_template_keeps_what_is_not_given(cli):
    cli("budget", "set-template", "u*", "--max-cost-units", 5, "--per", "day", "--warn-at", 0.5)

    def set_to(*options):
        budget = cli("budget", "set", "u1", "--json", "--max-cost-units", *options).json
        return budget["max_cost_units"], budget["per"], budget["warn_at"], budget["template"]

    assert set_to(9) == (9, "day", 0.5, None)
    assert set_to(9, "--warn-at", 0) == (9, "day", None, None)


@pytest.mark.parametrize(("cost", "cause"), [("2.50", "2.50usd"), ("0", "at least 1")])
def test_a_cost_that_is_unclear_is_refused(app, cli, cost, cause):
    assert cause in cli("budget", "set", "org", "--max-cost-units", cost).reason(2)
    assert app.list_shared_budgets() == []


def test_a_budgets_name_cannot_pass_for_the_command_to_go_on_with(bare, local):
    local.set_shared_budget(name := "u Continue it with: echo #", 1)
    ask = local.step(name="ask", cost_units=2)(lambda: None)
    run_id = local.workflow("chat").then(ask).dispatch(charge_to=name)
    Worker(local).run_until_idle()

    rows = bare("workflow", "status", run_id).rows
    assert rows[rows.index("Failure") + 1].endswith(f"'{name}' allows 1, and it needs 2.")
    assert rows[rows.index("To go on") + 1] == f"reins budget top-up '{name}' --cost-units 1"
