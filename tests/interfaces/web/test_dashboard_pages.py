"""What the pages say, read from their HTML."""

import html
import re
import threading

import pytest

from reins import RetryLater
from reins.infrastructure.statistics import figures
from reins.interfaces.web import cached_figures
from reins.interfaces.web.dashboard import history_cache, overview
from support.waiting import eventually

from .desk import Desk


def text_of(client, path, section=None, status=200):
    response = client.get(path, headers={"accept": "text/html"})
    assert response.status_code == status, response.text
    markup = response.text
    if section:
        markup = re.search(rf'<(\w+)[^>]* id="{section}".*?</\1>', markup, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub(r"<title>.*?</title>|<[^>]*>", " ", markup)).split())


def bars(client, path):
    found = re.findall(
        r'<li class="(\w+) (?:wait)?" title.*?>([^<>\n]+?) ?<', client.get(path).text, re.DOTALL
    )
    return [(label, outcome) for outcome, label in found]


def test_the_overview_counts_what_happened(app, client):
    desk = Desk(app)
    assert "Every run has ended." in text_of(client, "/")
    app.set_shared_budget("acme", 50, per="month")
    near = desk.worked(desk.article, {"topics": ["a", "b", "c"]}, charge_to="acme")
    failed = desk.failed()
    desk.worked(desk.note)
    desk.note.dispatch()

    for window in overview.WINDOWS:
        path = f"/?window={window}"
        assert "Cost units 11 " in text_of(client, path, "spent")
        assert text_of(client, path, "completed").startswith("Completed 1 3 steps")
    for section, words in {
        "failed": "Failed 1 50.0%",
        "backlog": "Backlog 1 1 with no worker",
        "spending": "article 10 note 1",
        "tenants": "acme 10 No tenant 1",
        "shared-budgets": "acme 10 / 50 per month",
        "near-limits": f"article {near[-8:]} 10 / 12 cost units",
        "failures": f"article {failed[-8:]} plan NonRetryableError",
        "versions": f"article v1 {desk.article.definition_hash[:8]} 1",
        "queues": "default No worker",
    }.items():
        assert words in text_of(client, path, section)


def test_a_slow_count_does_not_hold_up_the_overview(local, client_of, monkeypatch):
    desk, client, may_count = Desk(local), client_of(local), threading.Event()
    count = figures.unfinished
    monkeypatch.setattr(cached_figures, "PATIENCE_SECONDS", 0.01)
    monkeypatch.setattr(cached_figures, "_REST_PER_SECOND_OF_COUNTING", 0)
    monkeypatch.setattr(figures, "unfinished", lambda db: (count(db), may_count.wait(60))[0])

    def unfinished():
        return text_of(client, "/", "unfinished").split()[1]

    for meanwhile, afterwards in (("…", "1"), ("1", "2")):
        may_count.clear()
        desk.letter.dispatch()
        assert unfinished() == meanwhile
        may_count.set()
        eventually(lambda afterwards=afterwards: unfinished() == afterwards)


def test_a_run_is_found_by_its_key_its_id_or_its_ending(app, client):
    desk = Desk(app)
    run_id = desk.letter.dispatch(idempotency_key="order/7 %")
    desk.letter.dispatch()

    for wanted in ("order/7 %", run_id, f" {run_id.upper()} ", run_id[-8:]):
        assert client.get("/runs", params={"q": wanted}).url.path == f"/runs/{run_id}"
    assert client.get(f"/runs/{run_id[-8:]}").url.path == f"/runs/{run_id}"
    for wanted in ("%25", "%00", "x" * 300, "0" * 32):
        assert "No run has that key" in text_of(client, f"/runs?q={wanted}")
    assert "There is no such run" in text_of(client, "/runs/nope", status=404)
    assert "no event 9" in text_of(client, f"/runs/{run_id}?at=9", status=422)


def test_the_timeline_tells_how_each_attempt_and_wait_ended(local, client_of):
    desk, client = Desk(local), client_of(local)

    @local.step
    def busy():
        raise RetryLater(3600)

    flow = (
        local.workflow("saga")
        .then(desk.plan, compensate=desk.publish)
        .for_each("topics", desk.research, "notes", concurrency=1)
        .wait_for_signal("go")
        .then(busy)
    )
    run_id = desk.worked(flow, {"topics": ["flaky"]})
    waiting_at = len(local.history(run_id))
    local.signal(run_id, "go")
    desk.work()
    local.cancel(run_id)
    desk.work()

    before = [("plan", "completed"), ("research[0]", "failed"), ("research[0]", "completed")]
    after = [("go", "completed"), ("busy", "deferred"), ("undo plan", "completed")]
    assert bars(client, f"/runs/{run_id}") == before + after
    assert bars(client, f"/runs/{run_id}?at={waiting_at}") == [*before, ("go", "waiting")]
    assert "TimeoutError: No answer came." in text_of(client, f"/runs/{run_id}", "timeline")


def test_every_event_of_every_kind_of_run_can_be_shown(local, client_of):
    desk, client = Desk(local), client_of(local)

    @local.workflow("agent").max_transitions(9).as_code
    async def agent(run, state):
        await run.for_each((await run.step(desk.plan, state))["topics"], desk.research, state=state)
        await run.wait_for_workflows(await run.start_workflows([{}], desk.note))
        await run.wait_for_decision("verdict", about={"refund": "<b>all</b>"})

    mixed = (
        local.workflow("mixed")
        .max_tree_cost_units(50)
        .parallel(desk.plan, desk.publish)
        .for_each("topics", desk.research, "notes", mode="first_success")
        .run_workflow(desk.note, "child")
        .repeat_until("research", "never", max_iterations=2)
    )
    code, looped, stopped = desk.worked(agent), desk.worked(mixed), desk.stopped()
    assert "Approve verdict" in text_of(client, f"/runs/{code}")
    assert (
        "&lt;b&gt;all&lt;/b&gt;"
        in client.get(f"/runs/{code}").text.partition('<nav class="trail')[0]
    )
    local.approve(code)
    local.raise_budget(stopped, max_cost_units=13)
    fork = local.fork(looped, at=3)
    desk.work()

    for run_id in (code, looped, stopped, fork):
        for event in local.history(run_id):
            used = local.replay(run_id, event.version).budget["cost_units"]
            shown = text_of(client, f"/runs/{run_id}?at={event.version}", "max_cost_units")
            assert shown.startswith(f"Cost units {used} /")
    assert "research for_each · cost 3 ×2" in text_of(client, f"/runs/{looped}", "steps")


def test_a_long_history_is_read_in_parts_and_replayed_from_bookmarks(local, client_of, monkeypatch):
    for name, value in {"_EVENTS_AT_ONCE": 5, "_READING_SECONDS": 0, "_MAX_BOOKMARKS": 4}.items():
        monkeypatch.setattr(history_cache, name, value)
    desk, client = Desk(local), client_of(local)

    @local.step
    def count(state):
        return {"n": state["n"] + 1} | ({"_next_step": "count"} if state["n"] < 59 else {})

    path = f"/runs/{desk.worked(local.workflow('loop').then(count), {'n': 0})}"

    assert "Reading the history: 5 of" in text_of(client, path, "timeline")
    eventually(lambda: "30 earlier" in text_of(client, path, "timeline"))
    assert "×60" in text_of(client, path, "steps")
    for at in (3, 20, 47):
        n = local.replay(path.removeprefix("/runs/"), at).state["n"]
        assert f" n {n} " in text_of(client, f"{path}?at={at}", "state")


def test_another_history_under_the_same_id_is_read_afresh(local, client_of):
    desk, client = Desk(local), client_of(local)
    early = local.export(run_id := desk.note.dispatch())
    desk.work()
    assert bars(client, f"/runs/{run_id}") == [("publish", "completed")]

    local.purge(run_id)
    local.import_run(early)
    assert bars(client, f"/runs/{run_id}") == []


def test_a_wide_family_and_a_large_state_make_a_small_page(app, client):
    desk = Desk(app)
    middle = app.workflow("middle").start_workflows("item", desk.letter)
    top = app.workflow("top").start_workflows("groups", middle)
    state = {"groups": [list(range(60))], "text": "x" * 500_000, "rows": [[1] * 300] * 300}
    run_id = desk.worked(top, state)
    leaf = next(app.list_workflows(name="letter"))

    tree = text_of(client, f"/runs/{run_id}", "children")
    assert (tree.count("letter"), tree.endswith("48 more")) == (12, True)
    assert len(client.get(f"/runs/{run_id}?at=1").content) < 40_000
    assert f"top {run_id[-8:]} middle {leaf.parent_id[-8:]}" in text_of(client, f"/runs/{leaf.id}")


@pytest.mark.parametrize("path", ["/", "/runs", "/reference", "/static/live.js"])
def test_nothing_is_fetched_from_elsewhere(local, client_of, path):
    response = client_of(local).get(path)

    assert "default-src 'none'" in response.headers["content-security-policy"]
    assert (response.status_code, "://" in response.text) == (200, False)
