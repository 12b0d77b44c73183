"""The example service, through its HTTP API."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from reins import Worker

EXAMPLE = Path(__file__).parents[3] / "examples" / "order_service.py"


@pytest.fixture
def service(url, monkeypatch):
    monkeypatch.setenv("REINS_DATABASE_URL", url)
    example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))
    with TestClient(example.api) as http:
        yield example.app, http


def pay(http, number, reference):
    return http.post(f"/orders/{number}/payment", json={"reference": reference}).status_code


def test_an_order_is_shipped_once_it_is_paid(service):
    app, http = service
    http.put("/orders/1", json={"item": "lamp"})
    assert http.get("/orders/1").json()["status"] == "waiting_for_signal"
    assert [pay(http, 1, "a"), pay(http, 1, "a"), pay(http, 1, "b")] == [204, 204, 409]
    Worker(app).run_until_idle()
    order = http.get("/orders/1").json()
    assert (order["status"], order["parcel"].split()[0]) == ("completed", "lamp")


def test_a_request_that_is_refused_leaves_no_run_and_no_signal(service):
    app, http = service
    placed = [http.put(f"/orders/{number}", json={"item": "lamp"}) for number in (1, 2, 2)]
    assert [response.status_code for response in placed] == [201, 201, 409]
    assert [pay(http, 1, "a"), pay(http, 2, "a"), pay(http, 3, "b")] == [204, 409, 404]
    assert [run.status for run in app.list_workflows()] == ["waiting_for_signal", "running"]

    app.cancel(placed[1].json()["run_id"])
    assert pay(http, 2, "b") == 409
