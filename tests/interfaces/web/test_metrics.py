"""`/metrics` agrees with what happened."""

from prometheus_client.parser import text_string_to_metric_families

from reins import Worker
from support.waiting import eventually

from .desk import Desk


def scraped(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        (sample.name.removeprefix("reins_"), *(v for _, v in sorted(sample.labels.items()))): (
            sample.value
        )
        for family in families
        for sample in family.samples
    }


def test_the_metrics_count_runs_steps_money_and_work(app, client):
    desk, tenant = Desk(app), 'a "b"\n\\c'
    app.set_shared_budget(tenant, 50)
    desk.worked(desk.article, {"topics": ["flaky"]}, charge_to=tenant)
    desk.stopped()
    done = desk.worked(desk.note)
    app.dispatch_many(desk.note, [{}] * 3, queue="bulk")
    app.pause_queue("bulk")
    expected = {
        ("runs_dispatched_total", "note"): 4,
        ("runs_ended_total", "completed", "note"): 1,
        ("runs_ended_total", "failed", "article"): 1,
        ("runs_unfinished", "waiting_for_signal", "article"): 1,
        ("runs_unfinished", "running", "note"): 3,
        ("attempts_failed_total", "research", "article"): 1,
        ("step_duration_seconds_count", "plan", "article"): 2,
        ("step_duration_seconds_bucket", "3600.0", "plan", "article"): 2,
        ("cost_units_total", "article"): 5,
        ("budget_stops_total", "max_cost_units", "article"): 1,
        ("shared_budget_cost_units", tenant): 4,
        ("shared_budget_max_cost_units", tenant): 50,
        ("queue_ready", "bulk"): 3,
        ("queue_unserved", "bulk"): 3,
        ("queue_paused", "bulk"): 1,
        ("workers",): 0,
        ("uncounted_events",): 0,
    }
    found = scraped(client)
    assert {name: found.get(name) for name in expected} == expected

    app.purge(done)
    with Worker(app):
        found = eventually(lambda: (now := scraped(client))["workers",] == 1 and now)
    assert (found["queue_unserved", "bulk"], found["runs_dispatched_total", "note"]) == (0, 4)
