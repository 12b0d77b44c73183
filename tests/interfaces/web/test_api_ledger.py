"""The ledger over HTTP."""

import pytest

from reins import Worker


@pytest.fixture
def charges(app):
    @app.step
    def ask(item, ctx):
        with ctx.spend(9, labels={"model": "small"}):
            pass

    app.workflow("a/b").for_each("items", ask, "out").dispatch({"items": [1, 2, 3]}, tenant="acme")
    Worker(app).run_until_idle()
    return list(app.charges())


def test_pages_of_charges_miss_and_repeat_nothing(client, charges):
    seen, path = [], "/api/charges?tenant=acme&limit=2"
    while path:
        page = client.get(path).json()
        seen, path = seen + [item["id"] for item in page["items"]], page["next"]
    assert seen == [charge.id for charge in charges]
    assert len(seen) == 6


def test_a_correction_shows_in_the_sums_and_the_forecast(client, charges):
    hold = client.get("/api/charges?estimated=true").json()["items"][0]
    for _ in range(2):
        answer = client.post(f"/api/charges/{hold['id']}/correct", json={"cost_units": 2})
        assert answer.status_code == 204
    assert client.get("/api/usage?by=tenant&by=label:model").json()["items"] == [
        {"keys": ["acme", "small"], "cost_units": 20, "quantities": {}},
        {"keys": ["acme", None], "cost_units": 3, "quantities": {}},
    ]
    forecast = client.get("/api/workflows/a/b/forecast?max_cost_units=2").json()
    assert forecast == {"runs": 1, "stopped": 1, "saved_cost_units": 23}


def test_a_bad_question_is_refused_with_its_cause(local, client_of):
    client = client_of(local)
    for path, cause in [
        ("/api/usage?by=week", "week"),
        ("/api/usage?timezone=Nowhere", "timezone"),
        ("/api/usage?tenent=acme", "tenent"),
        ("/api/charges?since=2026-03-01T00:00:00", "time zone"),
        ("/api/charges?after=1_2", "charge's id"),
        ("/api/workflows/w/forecast?max_cost_units=0", "max_cost_units"),
    ]:
        answer = client.get(path)
        assert (answer.status_code, cause in answer.text) == (422, True), answer.text


def test_the_dashboard_shows_a_run_that_was_corrected_after_its_end(app, client, charges):
    app.correct_charge(next(app.charges(estimated=True)).id, 0)
    page = client.get(f"/runs/{charges[0].run_id}")
    assert (page.status_code, "ChargeCorrected" in page.text) == (200, True)


def test_a_refund_lowers_no_counter(app, client, charges):
    app.correct_charge(next(app.charges(estimated=True)).id, 2)
    metrics = client.get("/metrics").text
    assert 'reins_cost_units_total{workflow="a/b"} 30.0' in metrics
    assert 'reins_refunded_cost_units_total{workflow="a/b"} 7.0' in metrics
