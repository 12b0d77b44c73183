"""Stacks, templates, top-ups and the cost unit over HTTP, and on the dashboard."""

import pytest

from reins import RunFailedError, Worker, usd


def test_a_stopped_run_is_shown_in_dollars_and_goes_on_after_a_top_up(app, client):
    ask = app.step(name="ask", cost_units=usd("0.75"))(lambda: None)
    app.register(app.workflow("chat").max_cost_units(usd(9)).then(ask).then(ask))
    template = {"max_cost_units": usd(1), "warn_at": 0.5}
    assert client.put("/api/budget-templates/user/*", json=template).status_code == 204
    (listed,) = client.get("/api/budget-templates").json()["items"]
    assert (listed["name"], listed["max_cost_units"]) == ("user/*", template["max_cost_units"])
    assert client.put("/api/shared-budgets/org", json=template | {"max_cost_units": usd(5)}).json()
    assert client.put("/api/cost-unit", json={"unit": "USD"}).status_code == 204
    assert client.get("/api/cost-unit").json() == {"unit": "usd"}
    dispatch = {"workflow": "chat", "charge_to": ["org", "user/7"]}
    run_id = client.post("/api/runs", json=dispatch).json()["id"]
    Worker(app).run_until_idle()

    status = client.get(f"/api/runs/{run_id}").json()
    assert (status["shared_budgets"], status["failure"]["owner"]) == (["org", "user/7"], "user/7")
    with pytest.raises(RunFailedError, match=r"allows \$1.00, and it needs \$1.50"):
        app.result(run_id)
    page = client.get(f"/runs/{run_id}").text
    assert all(text in page for text in ("needs $1.50", "$4.25 left", "now $9.00", "cost $0.75"))
    assert "$0.75 / $1.00" in client.get("/").text

    for key in ("pay-1", '"pay-1"'):
        request = {"json": {"cost_units": usd(1)}, "headers": {"Idempotency-Key": key}}
        budget = client.post("/api/shared-budgets/user/7/top-up", **request).json()
        assert (budget["max_cost_units"], budget["topped_up"]) == (usd(2), usd(1))
    Worker(app).run_until_idle()
    assert app.result(run_id, 0) == {}


@pytest.mark.parametrize(
    ("method", "path", "body", "status"),
    [
        ("POST", "shared-budgets/nobody/top-up", {"cost_units": 1}, 404),
        ("PUT", "budget-templates/user:", {"max_cost_units": 1}, 422),
        ("PUT", "shared-budgets/org", {"max_cost_units": 1, "warn_at": 80}, 422),
        ("PUT", "cost-unit", {"unit": "<b>"}, 422),
    ],
)
def test_bad_input_is_refused(local, client_of, method, path, body, status):
    assert client_of(local).request(method, f"/api/{path}", json=body).status_code == status
    assert local.list_shared_budgets() == []


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_body_reads_the_same_however_it_was_saved(local, client_of, encoding):
    saved = '{\r\n\t"max_cost_units": 2.5e6,\r\n\t"warn_at": 1\r\n}\r\n\r\n'.encode(encoding)
    headers = {"content-type": "application/json; charset=utf-8"}
    client_of(local).put("/api/shared-budgets/acme", content=saved, headers=headers)

    assert local.shared_budget("acme").max_cost_units == 2_500_000
