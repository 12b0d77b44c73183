"""`reins serve`, as a process and as a command that can be given wrongly."""

import re
import signal
import socket
import sys

import httpx
import pytest

from reins.interfaces.cli import main
from support.processes import Deployment
from support.waiting import eventually

SOURCE = """
@app.step
def tick():
    pass

app.register(app.workflow("busy").then(tick).then(tick))
app.register(app.workflow("letter").wait_for_signal("reply"))
"""


@pytest.fixture
def refusal(capsys, monkeypatch, sqlite_url):
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    for variable in ("REINS_TOKEN", "REINS_READ_TOKEN"):
        monkeypatch.setenv(variable, "")

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main(["--db", sqlite_url, "serve", *map(str, arguments)])
        out, err = capsys.readouterr()
        assert (ending.value.code, out, err.count("\n")) == (1, "", 1)
        return err

    return run


def test_it_serves_an_app_on_loopback_and_stops_cleanly_with_a_stream_open(tmp_path, sqlite_url):
    with Deployment(tmp_path, sqlite_url, SOURCE) as deployment:
        server = deployment.start("-m", "reins.interfaces.cli", "serve", "deployed:app", "--port=0")
        url = eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+", server.output), 60)[0]
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
            run_id = client.post("/api/runs", json={"workflow": "letter"}).json()["id"]
            with client.stream("GET", "/api/events/stream") as stream:
                lines = stream.iter_lines()
                assert run_id in next(line for line in lines if line.startswith("data"))
                server.send(signal.SIGTERM)
                assert len(server.finish().splitlines()) == 1


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "ops.example"])
def test_no_other_address_is_bound_without_a_token(refusal, monkeypatch, host):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It tried to bind."))

    assert "REINS_TOKEN" in refusal("--host", host)


def test_a_port_in_use_is_named(refusal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in refusal("--port", port)


def test_a_missing_extra_is_named(refusal, monkeypatch):
    monkeypatch.delitem(sys.modules, "reins.interfaces.web.server")
    monkeypatch.setitem(sys.modules, "uvicorn", None)

    assert 'pip install ".[web]"' in refusal()


def test_workers_the_command_line_and_the_site_share_one_sqlite_file(
    tmp_path, sqlite_url, client_of
):
    with Deployment(tmp_path, sqlite_url, SOURCE) as deployment:
        workers, client = [deployment.worker() for _ in range(2)], client_of(deployment.app)
        eventually(lambda: "reins_workers 2.0" in client.get("/metrics").text, 60, interval=0.2)
        deployment.app.dispatch("busy")  # The command line finds only what is in the database.
        dispatch = ("--db", sqlite_url, "workflow", "dispatch", "busy", "--wait")
        command, run_ids = deployment.start("-m", "reins.interfaces.cli", *dispatch), []
        while command.is_alive or not run_ids:
            run_ids.append(client.post("/api/runs", json={"workflow": "busy"}).json()["id"])
            for path in ("/", f"/runs/{run_ids[-1]}", f"/api/runs/{run_ids[-1]}/result?timeout=60"):
                assert client.get(path).status_code == 200

        assert "locked" not in command.finish() + "".join(worker.output for worker in workers)
