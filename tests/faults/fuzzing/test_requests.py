"""The same text on its whole way, through the HTTP API or the command line, to each database."""

import io
from contextlib import redirect_stderr, redirect_stdout
from urllib.parse import quote

import pytest
import typer
from starlette.testclient import TestClient

from reins.interfaces.cli import command_table, main
from reins.interfaces.web import asgi_app

from .corpus import Corpus
from .mutations import as_json, retyped

TIME = "2031-03-01T14:30:00+01:00"
DISPATCH = {"workflow": "note", "state": {"page": [1]}, "tags": {"a": "b"}, "priority": 3}
DISPATCH |= {"charge_to": ["acme"], "tenant": "acme", "start_at": TIME}
BUDGET = {"max_cost_units": 500, "per": "month", "timezone": "Europe/Paris", "warn_at": 0.8}


class Refused(Exception):
    pass


@pytest.fixture
def stocked(app, url):
    return Corpus(app, url)


def with_one_retyped(chance, parts):
    """Only a part in a list may change."""
    at = chance.choice([at for at, part in enumerate(parts) if isinstance(part, list)])
    texts = [part[0] if isinstance(part, list) else part for part in parts]
    texts[at] = retyped(chance, texts[at])
    return texts


def test_http_requests(fuzz, stocked):
    ended, receipt, charge = stocked.ended, stocked.receipt.id, stocked.charge.id
    bodies = [
        ("POST", "/runs", DISPATCH),
        ("POST", "/runs/batch", {"workflow": "note", "states": [{}], "idempotency_keys": ["k"]}),
        ("POST", f"/runs/{stocked.open}/signal", {"name": "go", "payload": {"a": 1.5}}),
        ("POST", f"/runs/{ended}/fork", {"at": 1, "state": {"a": 1}}),
        ("POST", f"/runs/{stocked.open}/raise-budget", {"max_cost_units": 9, "reason": "A"}),
        ("POST", f"/charges/{charge}/correct", {"cost_units": 5}),
        ("POST", "/shared-budgets/acme/top-up", {"cost_units": 5, "reason": "A"}),
        ("POST", "/sessions/s/signal", {"workflow": "chat", "name": "say", "payload": 1}),
        ("PUT", "/shared-budgets/b", BUDGET),
        ("PUT", "/budget-templates/user:*", BUDGET),
        ("PUT", "/groups/g/capacity", {"cost_units": 5}),
        ("PUT", "/retention", {"seconds": 86400}),
        ("PUT", "/schedules/s", DISPATCH | {"cron": "0 9 * * MON", "timezone": "Asia/Tokyo"}),
    ]
    queries = [
        ("/runs?since=", [TIME], "&until=", [TIME], "&limit=", ["5"], "&tenant=", ["acme"]),
        ("/runs/", [ended], "/history?after=", ["1"]),
        (f"/runs/{ended}/replay?at=", ["2"]),
        (f"/runs/{ended}/result?timeout=", ["1.5"]),
        (f"/runs/{ended}/stream?after=", ["1000000"]),
        ("/receipts/", [receipt], "/reply?timeout=", ["0"]),
        ("/receipts/", [receipt], "/stream?after=", ["1000000"]),
        ("/charges?since=", [TIME], "&until=", [TIME], "&after=", [f"1_{charge}"]),
        ("/usage?by=", ["day"], "&timezone=", ["Asia/Tokyo"], "&since=", [TIME]),
        ("/workflows/note/forecast?since=", [TIME], "&max_cost_units=", ["2"]),
        ("/events?limit=1&after=", ["3"]),
    ]
    streams = f"/runs/{ended}/stream", f"/receipts/{receipt}/stream", "/events/stream?follow=false"

    def make(chance):
        if (draw := chance.random()) < 0.5:
            method, path, body = chance.choice(bodies)
            return method, path, as_json(chance, body), {"content-type": "application/json"}
        if draw < 0.6:
            position = retyped(chance, "1000000").encode()
            return "GET", chance.choice(streams), None, {"last-event-id": position}
        texts = with_one_retyped(chance, chance.choice(queries))
        texts[1::2] = (quote(text[:6000], safe="")[:60_000] for text in texts[1::2])
        return "GET", "".join(texts), None, {}

    def read(request):
        method, path, body, headers = request
        answer = client.request(method, f"/api{path}", content=body, headers=headers)
        assert answer.status_code < 500, answer.text
        if answer.is_error:
            raise Refused(answer.json()["detail"])

    with TestClient(asgi_app(stocked.app), "http://localhost", client=("127.0.0.1", 1)) as client:
        fuzz(40, make, read, Refused)


def test_command_lines(fuzz, stocked, monkeypatch):
    parser = typer.main.get_command(commands := command_table.build())
    monkeypatch.setattr(command_table, "build", lambda: commands)
    monkeypatch.setattr(typer.main, "get_command", lambda commands: parser)
    ended, receipt, budget = stocked.ended, stocked.receipt.id, ("--max-cost-units", ["2.50usd"])
    lines = [
        ("budget set b", *budget, "--per", ["day"], "--timezone", ["UTC"], "--warn-at", ["0.8"]),
        ("budget top-up acme", "--cost-units", ["1,200"]),
        ("budget forecast note", *budget, "--since", ["2h"]),
        ("correct-charge", "--cost-units", ["$0.25"], "--", [stocked.charge.id]),
        ("charges", "--since", [TIME], "--until", ["1.5d"], "--limit", ["5"]),
        ("usage --by month", "--since", ["2031-03-01"], "--timezone", ["Asia/Tokyo"]),
        ("purge --dry-run", "--older-than", ["30d"]),
        ("retention set", "--", ["30d"]),
        ("schedule set s note", "--start-at", [TIME], "--", ["0 9 * * MON"]),
        ("session reply", "--timeout", ["0"], "--", [receipt]),
        ("events export --type Completed", "--after", ["3"]),
        ("workflow dispatch note", "--start-at", [TIME], "--priority", ["3"], "--tag", ["a=b"]),
        ("workflow list", "--since", [TIME], "--until", ["2h"], "--limit", ["5"]),
        (f"workflow stream {receipt}", "--after", ["1000000"]),
        ("workflow pause --dry-run --name note", "--limit", ["5"]),
        ("workflow status", "--", [ended[-12:]]),
        (f"workflow fork {ended}", "--at", ["1"]),
        (f"workflow raise-budget {stocked.open}", *budget, "--max-transitions", ["50"]),
    ]

    def make(chance):
        command, *given = with_one_retyped(chance, chance.choice(lines))
        return [*command.split(), *(text.replace("\0", "\udcff") for text in given)]  # As argv can.

    def read(words):
        out, err = io.TextIOWrapper(io.BytesIO()), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ending:
            main(["--db", stocked.url, *words])
        if ending.value.code:
            assert err.getvalue().count("\n") == 1, err.getvalue()
            raise Refused(err.getvalue())

    fuzz(25, make, read, Refused)
