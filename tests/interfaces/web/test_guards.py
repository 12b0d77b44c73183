"""The site is safe by default. Hosts, peers and origins here are only text in a request."""

from collections import defaultdict

import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient
from storage.projections.menagerie import differences

from reins import ArgumentError
from reins.interfaces.web import access, asgi_app, guard

from .desk import Desk, answer, problem

TOKENS = {"token": "write-me", "read_token": "read-me"}
DISPATCH = {"workflow": "note"}
ANY_RUN = "00000000-0000-7000-8000-000000000000"
PEER = "192.0.2.1"  # Set aside for documentation.


def bearer(token):
    return {"authorization": f"Bearer {token}"}


def operations(app):
    for path, methods in asgi_app(app).openapi()["paths"].items():
        for method in methods:
            yield method.upper(), path.format_map(defaultdict(lambda: "x", run_id=ANY_RUN))


def test_only_our_own_hosts_are_answered(local, client_of):
    client = client_of(local, allowed_hosts=["Ops.example"])

    for host in ("localhost:8000", "127.0.0.1:1", "[::1]:8000", "ops.example", "OPS.example:443"):
        answer(client.get("/api/runs", headers={"host": host}))
    for host in ("other.example", "localhost.other.example", "localhost@other.example", PEER, ""):
        for path in ("/", "/api/runs", "/metrics", "/healthz", "/static/base.css"):
            assert "--allow-host" in problem(client.get(path, headers={"host": host}), 400)


def test_a_token_admits_any_address_as_the_host_but_no_foreign_name(local, client_of):
    client = client_of(local, PEER, **TOKENS)

    answer(client.get("/api/runs", headers={"host": f"{PEER}:8000"} | bearer("read-me")))
    problem(client.get("/api/runs", headers={"host": "other.example"} | bearer("write-me")), 400)


def test_with_no_token_only_this_machine_is_served(local, client_of):
    assert "no token" in problem(client_of(local, PEER).get("/api/runs"), 403)
    answer(client_of(local, "::ffff:127.0.0.1").get("/api/runs"))
    answer(client_of(local, PEER, allow_anonymous=True).get("/api/runs"))


def test_other_sites_can_neither_command_nor_read(local, client_of):
    Desk(local)
    client = client_of(local)
    for headers in (
        {"origin": "https://other.example"},
        {"origin": "http://localhost:3000"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "sec-fetch-dest": "iframe"},
    ):
        problem(client.post("/api/runs", json=DISPATCH, headers=headers), 403)
        problem(client.get("/api/runs", headers=headers), 403)
    link = {"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}
    problem(client.post("/api/runs", json=DISPATCH, headers=link), 403)
    as_a_form = client.post("/api/runs", content="{}", headers={"content-type": "text/plain"})
    assert "application/json" in problem(as_a_form, 415)
    assert list(local.list_workflows()) == []

    assert client.get("/runs", headers=link).status_code == 200
    own = {"origin": "http://localhost", "sec-fetch-site": "same-origin"}
    answer(client.post("/api/runs", json=DISPATCH, headers=own), 201)


def test_everything_but_health_and_assets_needs_the_token(local, client_of):
    client = client_of(local, **TOKENS)
    pages = ["/", "/runs", f"/runs/{ANY_RUN}", "/reference", "/metrics", "/api/openapi.json"]

    for method, path in [*operations(local), ("POST", "/session"), *(("GET", p) for p in pages)]:
        problem(refusal := client.request(method, path), 401)
        assert refusal.headers["www-authenticate"] == "Bearer"
    for wrong in ("", "write-m", "write-me2", "é".encode("latin-1")):
        header = b"Bearer " + (wrong if isinstance(wrong, bytes) else wrong.encode())
        problem(client.get("/api/runs", headers={"authorization": header}), 401)
    assert answer(client.get("/healthz")) == {"status": "ok"}
    assert client.get("/static/base.css").status_code == 200


def test_the_second_token_only_reads(local, client_of):
    Desk(local)
    client = client_of(local, **TOKENS)

    for method, path in operations(local):
        if method != "GET":
            refusal = client.request(method, path, headers=bearer("read-me"))
            assert "read-only" in problem(refusal, 403)
    answer(client.post("/api/runs", json=DISPATCH, headers=bearer("write-me")), 201)
    assert len(answer(client.get("/api/runs", headers=bearer("read-me")))["items"]) == 1


def test_a_session_has_its_tokens_rights_and_does_not_hold_it(local, client_of):
    client = client_of(local, **TOKENS)
    cookie = client.post("/session", headers=bearer("read-me")).headers["set-cookie"]

    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, "read-me" in cookie) == (1, 1, 0)
    answer(client.get("/api/runs"))
    problem(client.post("/api/runs", json=DISPATCH), 403)
    changed = client_of(local, token="write-me", read_token="another")
    problem(changed.get("/api/runs", headers={"cookie": cookie.partition(";")[0]}), 401)


def test_a_cookie_is_refused_by_every_server_once_it_is_signed_out(app, client_of, monkeypatch):
    def signed_in():
        answer(client.post("/session", headers=bearer("write-me")), 204)
        return {"cookie": f"{access.COOKIE}={client.cookies[access.COOKIE]}"}

    client, other = client_of(app, **TOKENS), client_of(app, **TOKENS)
    kept, ended = signed_in(), signed_in()
    assert "set-cookie" not in other.post("/session", headers=ended).headers
    answer(client.delete("/session"), 204)

    for server in client, other:
        problem(server.get("/api/runs", headers=ended), 401)
        answer(server.get("/api/runs", headers=kept))
    assert (differences(app), [*app.events()]) == ([], [])
    monkeypatch.setattr(access, "SESSION_SECONDS", 0)
    expired = access.Access("write-me", None, (), allow_anonymous=False).new_cookie("operator")
    problem(other.get("/api/runs", headers={"cookie": f"{access.COOKIE}={expired}"}), 401)


@pytest.mark.parametrize(
    "options",
    [{"token": ""}, {"token": "a b"}, {"token": "a", "read_token": "a"}, {"allowed_hosts": ["*"]}],
)
def test_settings_that_would_mislead_are_refused(local, options):
    with pytest.raises(ArgumentError):
        asgi_app(local, **options)


def test_a_body_past_the_cap_is_refused_whether_or_not_it_says_its_length(local, client_of):
    Desk(local)
    client, headers = client_of(local), {"content-type": "application/json"}
    fitting = b'{"workflow": "note"}'.ljust(guard.MAX_BODY_BYTES)

    for content in (fitting + b" ", iter([fitting, b" "])):
        assert "16 MiB" in problem(client.post("/api/runs", content=content, headers=headers), 413)
    answer(client.post("/api/runs", content=fitting, headers=headers), 201)


def test_a_fault_of_ours_shows_nothing_of_itself(local, monkeypatch):
    monkeypatch.setattr(local, "list_workflows", lambda **_: {}["a secret"])
    with TestClient(asgi_app(local), "http://localhost", raise_server_exceptions=False) as client:
        assert "secret" not in problem(client.get("/api/runs"), 500)


def test_the_site_can_be_mounted_under_a_prefix(local):
    Desk(local)
    outer = FastAPI()
    outer.mount("/ops/reins", site := asgi_app(local, token="write-me"))
    outer.mount("/équipe 7", site)
    with TestClient(outer, "http://localhost") as client:
        problem(client.get("/ops/reins/api/runs"), 401)
        answer(client.get("/ops/reins/healthz"))
        client.headers.update(bearer("write-me"))
        made = [client.post("/ops/reins/api/runs", json=DISPATCH) for _ in range(2)]

        assert answer(client.get(made[0].headers["location"]))["name"] == "note"
        following = answer(client.get("/ops/reins/api/runs?limit=1"))["next"]
        assert answer(client.get(following))["items"][0]["id"] == made[0].json()["id"]
        described = answer(client.get("/ops/reins/api/openapi.json"))
        assert described["servers"] == [{"url": "/ops/reins"}]

        made = client.post("/équipe 7/api/runs", json=DISPATCH)
        assert made.headers["location"] == f"/%C3%A9quipe%207/api/runs/{made.json()['id']}"
        assert "Path=/%C3%A9quipe%207;" in client.post("/équipe 7/session").headers["set-cookie"]
