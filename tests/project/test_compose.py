"""The compose file's own commands work. They are run directly, so no Docker engine is needed."""

import json
import os
import shutil
import subprocess
import sysconfig
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

import httpx
import pytest
import yaml

from reins import DatabaseError, Reins
from support.ports import free_port
from support.sql import execute
from support.waiting import eventually

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
WORKER = SERVICES["worker"]
_, *WORKER_HEALTH_CHECK = WORKER["healthcheck"]["test"]
DISPATCH = [
    "reins",
    "workflow",
    "dispatch",
    "research_run",
    "--state",
    '{"brief_id": 42}',
    "--wait",
]


class Container:
    """What the image gives a command: a folder with the examples, `reins`, and a database URL."""

    def __init__(self, folder, url, **variables):
        shutil.copytree(ROOT / "examples", folder / "examples")
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
        environment = {
            **os.environ,
            "PATH": path,
            "REINS_DATABASE_URL": url,
            "no_proxy": "*",
            **variables,
        }
        self._options = {"cwd": folder, "env": environment, "text": True}

    def run(self, command):
        return subprocess.run(
            command, capture_output=True, timeout=60, check=False, **self._options
        )

    def is_healthy(self):
        return self.run(WORKER_HEALTH_CHECK).returncode == 0

    @contextmanager
    def running(self, command):
        with subprocess.Popen(command, **self._options) as process:
            try:
                yield process
            finally:
                process.kill()


@pytest.mark.slow
def test_the_workers_complete_the_example_and_stop_cleanly(tmp_path, postgres_url):
    container = Container(tmp_path, postgres_url)
    with ExitStack() as stack:
        replicas = range(WORKER["deploy"]["replicas"])
        workers = [stack.enter_context(container.running(WORKER["command"])) for _ in replicas]
        eventually(container.is_healthy, timeout=60)
        # The tables exist a moment before the first worker has published its workflows.
        eventually(lambda: container.run(DISPATCH).returncode == 0, timeout=60)

        listed = container.run(["reins", "workflow", "list", "--json"]).stdout
        assert "research_run" in listed
        assert "completed" in listed

        for worker in workers:
            worker.terminate()
        assert [worker.wait(timeout=30) for worker in workers] == [0 for _ in replicas]


def test_a_worker_is_unhealthy_while_its_database_is_down(tmp_path, own_postgres):
    container = Container(tmp_path, own_postgres.url)
    with container.running(WORKER["command"]):
        eventually(container.is_healthy, timeout=60)
        own_postgres.stop()
        assert not container.is_healthy()


def test_the_web_service_needs_its_token_and_is_as_healthy_as_its_database(tmp_path, own_postgres):
    web, port = SERVICES["web"], str(free_port())
    container = Container(tmp_path, own_postgres.url, REINS_TOKEN="t", REINS_READ_TOKEN="")
    check = [part.replace("8000", port) for part in web["healthcheck"]["test"][1:]]
    assert web["environment"]["REINS_DATABASE_URL"] == WORKER["environment"]["REINS_DATABASE_URL"]

    # The later --host wins, which keeps this test on loopback.
    with container.running([*web["command"], "--host", "127.0.0.1", "--port", port]):
        eventually(lambda: container.run(check).returncode == 0, timeout=60, interval=0.5)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
            assert client.get("/api/runs").status_code == 401
            headers = {"authorization": "Bearer t", "host": "web:8000"}
            assert client.get("/api/runs", headers=headers).status_code == 200
        own_postgres.stop()
        assert "503" in container.run(check).stderr


def test_the_database_health_check_follows_the_server(own_postgres, postgres_binaries):
    _, program, *arguments = SERVICES["postgres"]["healthcheck"]["test"]
    command = [postgres_binaries / program, *arguments, "--port", str(own_postgres.port)]

    assert subprocess.call(command) == 0
    own_postgres.stop()
    assert subprocess.call(command) != 0


def test_a_changed_password_is_set_before_anything_connects(
    tmp_path, own_postgres, postgres_binaries
):
    service, new = SERVICES["password"], 'it\'s a $new \\ "one" :x'
    execute(own_postgres.url, "CREATE ROLE reins LOGIN PASSWORD 'old'")
    variables = {"PGPORT": str(own_postgres.port), "PGDATABASE": "postgres", "NEW_PASSWORD": new}
    variables["PATH"] = os.pathsep.join([str(postgres_binaries), os.defpath])
    container = Container(tmp_path, own_postgres.url, **service["environment"] | variables)

    assert container.run(service["command"]).returncode == 0
    ((rules,),) = execute(own_postgres.url, "SHOW hba_file")
    Path(rules).write_text("host all all 127.0.0.1/32 scram-sha-256")
    own_postgres.restart()
    url = own_postgres.url.replace("//postgres@", "//reins:{}@")
    assert execute(url.format(quote(new)), "SELECT current_user") == [("reins",)]
    with Reins(url.format("old")) as app, pytest.raises(DatabaseError, match="password auth"):
        app.find_run("any")
    for client in (WORKER, SERVICES["web"]):
        assert client["environment"]["PGPASSWORD"] == service["environment"]["NEW_PASSWORD"]
        assert client["depends_on"]["password"] == {"condition": "service_completed_successfully"}


@pytest.mark.parametrize("service", SERVICES)
def test_ports_are_published_on_loopback_only(service):
    ports = SERVICES[service].get("ports", [])
    assert [port for port in ports if not port.startswith("127.0.0.1:")] == []


def test_nothing_pins_the_worker_to_one_container():
    assert not {"ports", "container_name"} & WORKER.keys()


def test_the_image_runs_the_same_command_without_root():
    lines = (ROOT / "Dockerfile").read_text().splitlines()
    last = dict(line.split(" ", 1) for line in lines if line.startswith(("USER ", "CMD ")))

    assert int(last["USER"]) != 0
    assert json.loads(last["CMD"]) == WORKER["command"]
