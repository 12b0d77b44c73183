"""Steering runs, one or many, and the settings that hold across runs."""

import shlex

import pytest

from reins import NonRetryableError, Worker


@pytest.fixture
def outage():
    return {"is_on": True}


@pytest.fixture
def fragile(app, outage):
    @app.step(cost_units=2)
    def call():
        if outage["is_on"]:
            raise NonRetryableError("down")

    return app.workflow("fragile").then(call)


@pytest.fixture
def waits(app):
    return app.workflow("waits").wait_for_signal("go")


def statuses(app, *run_ids):
    return [app.workflow_status(run_id).status for run_id in run_ids]


def test_each_control_records_its_reason(app, cli, waits):
    run_id = waits.dispatch()

    for verb, past in (("pause", "Paused"), ("resume", "Resumed"), ("cancel", "Cancelled")):
        assert (
            cli("workflow", verb, run_id[-8:], "--reason", verb).text == f"{past} run {run_id}.\n"
        )
        last = app.history(run_id)[-1]
        assert (last.type, last.reason) == (past, verb)
    assert "already ended" in cli("workflow", "cancel", run_id).reason()


@pytest.mark.parametrize("verb", ["cancel", "pause", "resume", "retry"])
def test_a_control_needs_ids_or_filters_and_not_both(bare, local, verb):
    run_id = local.dispatch("waits")

    for choice in ([], ["--limit", 5], ["--dry-run"], [run_id, "--name", "waits"]):
        assert "either ids or filters" in bare("workflow", verb, *choice).reason(2)
    assert bare("workflow", verb, "--name", "").reason()
    assert len(local.history(run_id)) == 1


def test_a_filter_chooses_only_runs_that_the_control_applies_to(app, cli, waits):
    done, older, newer = (waits.dispatch() for _ in range(3))
    other = app.workflow("other").wait_for_signal("go").dispatch()
    app.signal(done, "go")

    assert cli("workflow", "pause", "--name", "waits", "--limit", 1).text == "Paused 1 run.\n"
    assert statuses(app, older, newer) == ["waiting_for_signal", "paused"]
    assert cli("workflow", "resume", "--name", "waits").text == "Resumed 1 run.\n"
    assert cli("workflow", "cancel", "--name", "waits").text == "Cancelled 2 runs.\n"
    assert statuses(app, done, older, other) == ["completed", "cancelled", "waiting_for_signal"]


def test_one_refusal_does_not_stop_the_rest_and_a_dry_run_foretells_it(app, cli, fragile, outage):
    first, poor, last = fragile.dispatch(), fragile.max_cost_units(1).dispatch(), fragile.dispatch()
    Worker(app).run_until_idle()
    outage["is_on"] = False

    rehearsal = cli("workflow", "retry", "--status", "failed", "--dry-run")
    assert rehearsal.out.split() == [first, last]
    assert "Would retry 2 runs; 1 refused." in rehearsal.err
    assert statuses(app, first, last) == ["failed", "failed"]

    real = cli("workflow", "retry", "--status", "failed")
    Worker(app).run_until_idle()
    assert f"raise-budget {poor}" in real.reason()
    assert real.out == "Retried 2 runs; 1 refused.\n"
    assert statuses(app, first, poor, last) == ["completed", "failed", "completed"]


def test_a_child_that_went_with_its_parent_is_no_refusal(app, cli, waits):
    app.workflow("parent").run_workflow(waits, "result").dispatch()
    Worker(app).run_until_idle()

    assert "1 had changed meanwhile" in cli("workflow", "cancel", "--since", "1h").text
    assert [run.status for run in app.list_workflows()] == ["cancelled", "cancelled"]


def test_only_a_terminal_gets_a_progress_bar(bare, local):
    run_ids = [local.dispatch("waits") for _ in range(3)]

    assert "3/3" in bare("workflow", "pause", *run_ids, terminal=True).err
    piped = bare("workflow", "resume", *run_ids)
    assert (piped.text, piped.err) == ("Resumed 3 runs.\n", "")


def test_every_limit_can_be_raised(bare, local):
    names = ["transitions", "for_each_items", "state_bytes", "cost_units", "started_workflows"]
    limits = [f"max_{name}" for name in (*names, "tree_cost_units", "tree_workflows")]
    workflow, options = local.workflow("tight").wait_for_signal("go"), []
    for value, limit in enumerate(limits, 10):
        workflow = getattr(workflow, limit)(5)
        options += [f"--{limit.replace('_', '-')}", value]
    run_id = workflow.dispatch()

    assert "Name a limit" in bare("workflow", "raise-budget", run_id).reason(2)
    assert bare("workflow", "raise-budget", run_id, *options).text
    assert [local.workflow_status(run_id).budget[limit] for limit in limits] == [*range(10, 17)]


def test_a_paused_queue_starts_nothing_until_resumed(app, cli, fragile, outage):
    outage["is_on"] = False
    run_id = fragile.dispatch(queue="mail")

    for verb, status in (("pause", "running"), ("resume", "completed")):
        assert "'mail'" in cli("queue", verb, "mail", "--reason", "deploy").text
        Worker(app).run_until_idle()
        assert statuses(app, run_id) == [status]


def test_set_current_chooses_what_a_name_dispatches(app, cli, waits):
    good, _ = (app.register(waits.version(version)) for version in ("good", "bad"))
    Worker(app).run_until_idle()

    assert cli("workflow", "set-current", "waits", good.definition_hash).text
    assert app.workflow_status(app.dispatch("waits")).definition_version == "good"
    assert "No definition" in cli("workflow", "set-current", "waits", "0" * 64).reason()


def test_setting_a_budget_keeps_its_period_and_zone_unless_given(cli):
    def set_to(*options):
        budget = cli("budget", "set", "acme", "--json", "--max-cost-units", *options).json
        return budget["max_cost_units"], budget["per"], budget["timezone"]

    assert set_to(5) == (5, None, "UTC")
    assert set_to(6, "--per", "day", "--timezone", "Asia/Tokyo") == (6, "day", "Asia/Tokyo")
    assert set_to(7) == (7, "day", "Asia/Tokyo")
    assert set_to(7, "--per", "month") == (7, "month", "Asia/Tokyo")
    assert set_to(7, "--per", "none") == (7, None, "Asia/Tokyo")


def test_the_way_out_of_a_shared_budget_works_as_printed(app, cli, fragile, outage):
    outage["is_on"] = False
    app.set_shared_budget("big co", 1)
    run_id = fragile.dispatch(charge_to="big co")
    Worker(app).run_until_idle()
    (line,) = (row for row in cli("workflow", "status", run_id).rows if row.startswith("reins "))

    assert cli(*shlex.split(line)[1:]).code == 0
    Worker(app).run_until_idle()

    assert "2 / 2 0 none topped up by 1" in cli("budget", "show", "big co").rows[1]
    assert [budget["cost_units"] for budget in cli("budget", "list", "--json").json] == [2]
    assert "no shared budget 'big'" in cli("budget", "show", "big").reason()
