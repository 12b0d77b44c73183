"""What the pages say, read from their HTML."""

import re
import threading

import pytest

from reins import Reins, RetryLater
from reins.infrastructure.statistics import figures
from reins.interfaces.web import cached_figures
from reins.interfaces.web.dashboard import overview
from reins.interfaces.web.dashboard.run import history_cache
from support.waiting import eventually

from .desk import Desk
from .pages import FOR_A_PERSON, links_of, runs_at, text_of


def bars(client, path):
    found = re.findall(
        r'<li class="(\w+) (?:wait)?" title.*?<a .*?>([^<>\n]+?) ?<',
        client.get(path).text,
        re.DOTALL,
    )
    return [(label, outcome) for outcome, label in found]


def test_the_overview_counts_what_happened(app, client):
    desk = Desk(app)
    assert "30d There are no runs yet. Here is how" in text_of(client, "/", "main")
    app.set_shared_budget("acme", 50, per="month")
    near = desk.worked(desk.article, {"topics": ["a", "b", "c"]}, charge_to="acme")
    desk.failed()
    desk.worked(desk.note)
    desk.note.dispatch()

    for window in overview.WINDOWS:
        path = f"/?window={window}"
        assert "Cost units 11 " in text_of(client, path, "spent")
        assert text_of(client, path, "completed").startswith("Completed 1 dispatched since")
    for section, words in {
        "failed": "Failed 1 ",
        "spent-today": "Cost units today 11 since",
        "backlog": "Backlog 1 1 with no worker",
        "spending": "article 10 note 1",
        "tenants": "acme 10 No tenant 1",
        "shared-budgets": "acme 10 / 50 this month",
        "near-limits": f"article {near[-8:]} 10 / 12 cost units",
        "failures": "NonRetryableError in article at plan 1 run The newest : The printer",
        "versions": f"article v1 {desk.article.definition_hash[:8]} 1",
        "queues": "default No worker",
    }.items():
        assert words in text_of(client, path, section)
    assert "no runs yet" not in text_of(client, "/")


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
    assert bars(client, f"/runs/{run_id}") == [("plan", "undone"), *before[1:], *after]
    assert "plan then · cost 1 · undone" in text_of(client, f"/runs/{run_id}", "steps")
    assert "undone" not in text_of(client, f"/runs/{run_id}?at={waiting_at}", "steps")
    assert bars(client, f"/runs/{run_id}?at={waiting_at}") == [*before, ("go", "waiting")]
    assert "TimeoutError: No answer came." in text_of(client, f"/runs/{run_id}", "timeline")


def test_a_wait_that_fails_its_run_is_shown_as_failed(app, client, sandbox):
    run_id = app.workflow("letter").wait_for_signal("reply", timeout=60).dispatch()
    sandbox.advance(61)

    timeline = text_of(client, f"/runs/{run_id}", "timeline")
    assert app.workflow_status(run_id).failure.message in timeline


def test_a_holds_events_tell_what_it_reserved_from_what_it_cost(local, client_of):
    @local.step
    def ask(ctx):
        with ctx.spend(up_to=50):
            pass

    run_id = Desk(local).worked(local.workflow("chat").then(ask))
    local.correct_charge(next(local.charges(kind="hold")).id, 20)

    events = text_of(client_of(local), f"/runs/{run_id}", "events")
    assert "HoldPlaced ask reserves 50" in events
    assert "HoldSettled ask cost 50 · estimated" in events
    assert "ChargeCorrected ask corrected by -30" in events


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
    assert "<b>all</b>" in text_of(client, f"/runs/{code}")
    local.approve(code)
    local.raise_budget(stopped, max_cost_units=13)
    fork = local.fork(looped, at=3)
    desk.work()

    for run_id in (code, looped, stopped, fork):
        for event in local.history(run_id):
            used = local.replay(run_id, event.version).budget["cost_units"]
            shown = text_of(client, f"/runs/{run_id}?at={event.version}", "max_cost_units")
            assert shown.startswith(f"Cost units {used} /")
            assert event.type in text_of(client, f"/runs/{run_id}/events/{event.version}")
        for step in links_of(client, f"/runs/{run_id}/steps", "main")[2:]:
            assert "What it gave" in text_of(client, step)
    assert "research for_each · cost 3 · ×2" in text_of(client, f"/runs/{looped}", "steps")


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
    assert (tree.count("letter"), tree.endswith("48 more, of 60")) == (12, True)
    assert len(client.get(f"/runs/{run_id}?at=1").content) < 40_000
    assert f"top {run_id[-8:]} middle {leaf.parent_id[-8:]}" in text_of(client, f"/runs/{leaf.id}")


@pytest.mark.parametrize("path", ["/", "/runs", "/reference", "/static/live.js"])
def test_nothing_is_fetched_from_elsewhere(local, client_of, path):
    response = client_of(local).get(path)

    assert "default-src 'none'" in response.headers["content-security-policy"]
    assert (response.status_code, "://" in response.text) == (200, False)


def test_a_filter_may_reach_the_ends_of_the_calendar(local, client_of):
    client = client_of(local)
    for path in (
        "/runs?since=0001-01-01T00:00%2B14:00",
        "/charges?since=0001-01-01T00:00&timezone=Asia/Tokyo",
        "/usage?until=9999-12-31T23:00&timezone=America/Lima",
    ):
        assert client.get(path).status_code == 200


def test_a_field_of_two_kinds_is_described_and_refused_as_one(local, client_of):
    client = client_of(local)
    refusal = client.post("/api/runs", json={"workflow": "any", "charge_to": ["a", 3]}).json()

    assert refusal["detail"].startswith("charge_to: Input should be a name of")
    assert refusal["detail"].endswith("or a list of such names, not ['a', 3].")
    assert "body, string | array." in client.get("/reference").text


def test_a_fork_shows_no_attempt_that_only_its_original_made(local, client_of):
    desk, client = Desk(local), client_of(local)
    run_id = desk.worked(desk.note)
    began = next(e.version for e in local.history(run_id) if e.type == "AttemptStarted")
    fork = local.fork(run_id, at=began)

    assert bars(client, f"/runs/{fork}") == []
    desk.work()
    assert bars(client, f"/runs/{fork}") == [("publish", "completed")]


def test_whatever_is_cut_says_so_and_leads_to_the_rest(local, client_of):
    desk, client = Desk(local), client_of(local)
    value = {"text": f"{'x' * 30_000}END", "rows": [*range(100_000, 103_000)]}

    @local.workflow("ask").as_code
    async def ask(run, state):
        await run.wait_for_decision("fits", about={"text": f"{'x' * 5000}END"})
        await run.wait_for_decision("overflows", about=value)

    path = f"/runs/{desk.worked(ask, {'large': value} | dict.fromkeys(map(str, range(60))))}"
    assert "xEND" in text_of(client, path, f"dialog-approve-{path[6:]}-1")
    local.approve(path[6:])
    desk.work()

    for section in "decision-2", "state":
        assert "This is only the beginning" in text_of(client, path, section)
        rest = text_of(client, links_of(client, path, section)[-1])
        assert ("xEND" in rest, "102999" in rest) == (True, True)
    assert "The first 50 of 61 keys" in text_of(client, path, "state")
    assert "59 null" in text_of(client, f"{path}/state")

    for number in range(21):
        local.pause_queue(f"queue-{number:02}")
    assert "The first 20 of 21. Show all" in text_of(client, "/", "queues")
    assert "queue-20" in text_of(client, links_of(client, "/", "queues")[-1], "queues")


def test_each_pass_of_a_step_in_code_has_its_arguments_and_result(app, url, client, client_of):
    @app.step
    def square(number, unit):
        return f"{number**2} {unit}"

    @app.workflow("squares").as_code
    async def squares(run, state):
        for number in range(102):
            await run.step(square, number, unit="m²")

    path = f"/runs/{Desk(app).worked(squares)}"
    passes = eventually(lambda: "×102" in text_of(client, path) and links_of(client, path, "steps"))
    assert "101 to 102 of 102" in text_of(client, f"{passes[-1]}&page=2")

    step = f"{path}/steps/101"
    assert 'argument 1 100 unit "m²"' in text_of(client, step, "given")
    assert '"10000 m²"' in text_of(client, step, "results")
    assert "has taken no step 103" in text_of(client, f"{path}/steps/103", status=404)
    with Reins(url) as without_code:
        assert "reins serve MODULE:APP" in text_of(client_of(without_code), step, "given")
    reader = client_of(app, read_token="look")
    reader.headers["authorization"] = "Bearer look"
    assert "m²" not in text_of(reader, step, "given")


def test_a_runs_page_has_its_session_stream_checkpoint_and_charges(app, client):
    @app.step
    def answer(ctx):
        with ctx.spend(up_to=9, labels={"model": "small"}) as hold:
            for number in range(1200):
                ctx.emit(f"{number} ")
            hold.settle(4)

    @app.step
    def crawl(ctx):
        ctx.checkpoint({"page": 17})
        raise RetryLater(3600)

    flow = app.workflow("chat").wait_for_signal("say").then(answer).then(crawl)
    path = f"/runs/{app.signal(app.session(flow, 'chat:7'), 'say').run_id}"
    Desk(app).work()

    assert "Key chat:7 Held by This run" in text_of(client, path, "session")
    assert client.get("/runs?q=chat:7").url.path == path
    assert text_of(client, path, "stream").endswith("1198 1199")
    whole = text_of(client, links_of(client, path, "stream")[0])
    assert " ".join(map(str, range(1200))) in whole
    assert '"page": 17' in text_of(client, path, "checkpoint")
    assert '"page": 17' in text_of(client, f"{path}/checkpoint")
    assert re.search("5 in all .* Hold model=small 4 Correct", text_of(client, path, "charges"))


def test_pasted_filters_may_have_stray_spaces_and_mistakes_get_a_sentence(local, client_of):
    client = client_of(local)
    plain, spaced = (local.workflow(name).delay(9).dispatch() for name in ("a", "a "))

    assert runs_at(client, "/runs?name=+a+&status=running+&parent_id=+") == [plain]
    assert runs_at(client, "/runs?name=a+&exact=1") == [spaced]
    for path, sentence in {
        "/runs?since=soon": "'since' should be a time such as 2026-03-01T14:30, not 'soon'.",
        "/runs?colour=red": "There is no filter or option 'colour' here.",
        "/?window=year": "'window' should be '1h', 'today', '24h', '7d' or '30d', not 'year'.",
        "/usage?by=colour": "Usage cannot be summed by 'colour'.",
        "/charges?timezone=Mars": "'Mars'",
        "/budgets?name=%00": "must not contain NUL",
        "/budgets?page=0": "'page' should be greater than or equal to 1",
    }.items():
        assert sentence in text_of(client, path, status=422)
    assert "There is no such page" in text_of(client, "/nowhere", status=404)
    refused = client.post(f"/api/runs/{plain}/fork", json={"state": 1}, headers=FOR_A_PERSON)
    assert "'state' should be a JSON object" in refused.json()["detail"]
