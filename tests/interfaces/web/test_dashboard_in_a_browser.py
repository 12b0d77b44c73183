"""The dashboard in Chromium, on a real server."""

import json
from contextlib import closing

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect

from reins import Reins, Worker, usd
from reins.infrastructure.database import base
from reins.interfaces.web import asgi_app
from support.databases import ReusedDatabase
from support.proxy import Proxy

from .desk import Desk

MARKUP = "<img src=x onerror=alert(1)>\"'></title></pre><script>alert(1)</script>{{7*7}}"


@pytest.fixture
def desk(local):
    return Desk(local)


@pytest.fixture
def mounted(serve):
    """Serve an app under a path prefix, and give the dashboard's address."""

    def mounted(app, **options):
        outer = FastAPI()
        outer.mount("/ops", asgi_app(app, **options))
        return f"{serve(app, site=outer).url}/ops"

    return mounted


def act(page, action, **fields):
    page.locator("main").get_by_role("button", name=action).first.click()
    confirm(page, **fields)


def confirm(page, **fields):
    for name, value in fields.items():
        page.locator(f"dialog[open] [name={name}]").fill(value)
    page.locator("dialog[open] footer button").last.click()


def test_pages_follow_what_happens_and_say_when_they_cannot(desk, serve, page):
    server = serve(desk.app)
    page.goto(server.url)
    expect(page.locator("#completed b")).to_have_text("0")
    desk.note.dispatch()
    with Worker(desk.app):
        expect(page.locator("#completed b")).to_have_text("1")
        expect(page.locator("#workers")).to_contain_text("3 handlers")

    server.stop()
    expect(page.locator("#pulse")).to_have_text("Offline")
    desk.failed()
    serve(desk.app, port=int(server.url.rpartition(":")[2]))
    expect(page.locator("#failures")).to_contain_text("NonRetryableError")
    expect(page.locator("#pulse")).to_have_text("Live")


def test_an_update_disturbs_nothing_that_is_open_or_typed(desk, serve, page):
    run_id = desk.letter.dispatch({"kept": [1]})
    page.goto(f"{serve(desk.app).url}/runs/{run_id}")
    page.locator("#state summary").click()
    page.get_by_role("button", name="Cancel").focus()
    desk.app.pause(run_id)  # One button comes before it, and another goes.
    expect(page.locator("#status")).to_have_text("Paused")
    expect(page.get_by_role("button", name="Cancel")).to_be_focused()

    page.get_by_role("button", name="Signal").click()
    page.locator("[name=payload]").fill('"half typed')
    desk.app.cancel(run_id)
    expect(page.locator("#status")).to_have_text("Cancelled")
    expect(page.locator("dialog[open] [name=payload]")).to_have_value('"half typed')
    expect(page.locator("#state pre")).to_be_visible()


def test_the_list_is_filtered_paged_and_searched(desk, serve, page):
    failed = desk.failed()
    desk.app.dispatch_many(desk.letter, [{}] * 51, tags={"team": "a"})
    keyed = desk.letter.dispatch(idempotency_key="order:7")
    page.goto(f"{serve(desk.app).url}/runs")
    rows = page.locator("tbody tr")

    page.get_by_text("Filters").click()
    page.get_by_label("Tag").fill(" team=a ")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("summary .chip")).to_contain_text("team=a")
    expect(page.locator("#count")).to_have_text("51 runs")
    act(page, "Pause all")
    expect(page.locator("#news")).to_have_text("Paused 51 runs.")
    assert desk.app.count_workflows(status="paused") == 51
    page.get_by_role("link", name="Older").click()
    expect(rows).to_have_count(1)
    page.locator("summary .chip").click()
    page.get_by_role("link", name="Failed", exact=True).click()
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text(failed[-8:])

    page.get_by_role("searchbox").fill("order:7")
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/runs/{keyed}")


def test_the_slider_replays_state_budgets_and_position_and_a_fork_starts_there(desk, serve, page):
    run_id = desk.worked(desk.article)
    page.goto(f"{serve(desk.app).url}/runs/{run_id}")
    here, cost = page.locator("[aria-current=step] .name"), page.locator("#max_cost_units b")

    page.get_by_role("slider").press("Home")
    expect(here).to_have_text("plan")
    expect(page.locator("#state")).to_contain_text("The state is empty.")
    expect(cost).to_have_text("0 / 12")
    planned = next(e.version for e in desk.app.history(run_id) if e.type == "StepCompleted")
    for _ in range(planned - 1):
        page.get_by_role("button", name="Next event").click()
    expect(page.locator("#state .changed b")).to_have_text("topics")
    expect(cost).to_have_text("1 / 12")
    page.get_by_role("button", name="Now").click()
    expect(here).to_have_text("review")
    expect(cost).to_have_text("7 / 12")

    page.get_by_role("slider").fill(str(planned))
    expect(here).to_have_text("research")
    page.get_by_role("button", name="Fork").click()
    page.locator("[name=state]").fill('{"topics": ["z"]}')
    page.locator("dialog .primary").evaluate(
        "fork => [0, 80, 160].forEach(ms => setTimeout(() => fork.click(), ms))"
    )
    expect(page.locator("#facts")).to_contain_text("Fork of")
    assert desk.app.count_workflows() == 2
    desk.work()
    assert desk.app.workflow_status(page.url[-36:]).state["notes"] == ["notes on z"]


def test_a_stopped_run_is_continued_steered_and_exported(desk, serve, page):
    run_id = desk.stopped()
    page.goto(f"{serve(desk.app).url}/runs/{run_id}")
    status = page.locator("#status")
    expect(page.locator("#max_cost_units")).to_contain_text("needs 13")

    act(page, "Raise budget", max_cost_units="20")
    expect(status).to_have_text("Running")
    act(page, "Pause", reason="Lunch.")
    expect(status).to_have_text("Paused")
    act(page, "Resume")
    expect(status).to_have_text("Running")
    desk.work()
    act(page, "Approve", data="12345678901234567890123")
    expect(status).to_have_text("Running")
    act(page, "Cancel")
    expect(status).to_have_text("Cancelled")
    with page.expect_download() as download:
        page.get_by_role("link", name="Export").click()

    export = json.loads(download.value.path().read_text())
    assert export == desk.app.export(run_id)
    assert export["state"]["decision"] == {"outcome": "approved", "data": 12345678901234567890123}


def test_a_failed_run_is_retried_and_rejected_and_its_queue_paused(desk, serve, page):
    run_id, url = desk.failed(), serve(desk.app).url
    page.goto(f"{url}/runs/{run_id}")
    expect(page.locator("#why")).to_contain_text("The printer is on fire.")

    act(page, "Retry")
    expect(page.locator("#why")).to_contain_text("No live worker")
    desk.work()
    act(page, "Reject")
    expect(page.locator("#state")).to_contain_text("rejected")
    page.goto(url)
    page.locator("#queues").get_by_role("button", name="Pause", exact=True).click()
    page.keyboard.press("Enter")
    expect(page.locator("#queues")).to_contain_text("Paused")
    act(page, "Pause a queue", name=" idle/one ")
    expect(page.locator("dialog .warning")).to_contain_text("Those in use are: default.")
    confirm(page)
    expect(page.locator("#queues tr", has_text="idle/one")).to_contain_text("Paused")


def test_a_refused_signal_says_why_and_can_be_corrected(desk, serve, page):
    run_id = desk.letter.dispatch()
    page.goto(f"{serve(desk.app).url}/runs/{run_id}")
    refusal = page.locator("dialog[open] [role=alert]")

    act(page, "Signal", payload="{oops")
    expect(refusal).to_contain_text("in the payload is broken at line 1, column 2: keys and text")
    page.locator("[name=payload]").fill(json.dumps("x" * 300))
    page.get_by_role("button", name="Send").click()
    expect(refusal).to_contain_text("max_state_bytes allows 200")
    page.locator("[name=payload]").fill('"yes"')
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#status")).to_have_text("Completed")
    assert desk.app.result(run_id) == {"reply": "yes"}


def test_users_text_stays_text_and_fits_a_phone(desk, serve, page):
    app, name = desk.app, MARKUP + "W" * 100 + "核对发票" * 8
    app.set_shared_budget(name, 5)
    flow = app.workflow(name).version(name).max_cost_units(1).then(desk.plan, name=name)
    options = {"tags": {name: name}, "queue": name, "charge_to": name}
    state = {name: f"{name}\0\u202e", "error": name}
    waiting = desk.worked(flow.wait_for_decision(name=f"{name}!"), state, **options)
    desk.is_broken = True
    failed = desk.worked(flow, state, idempotency_key=name, **options)
    app.pause_queue(name)
    url = serve(app).url
    page.set_viewport_size({"width": 360, "height": 740})

    lists = "/", f"/runs?q={MARKUP}", "/runs?status=failed", "/budgets", "/usage", "/charges"
    for path in (*lists, "/decisions", f"/runs/{failed}/steps/1", f"/runs/{waiting}"):
        page.goto(url + path)
        assert page.locator("main :is(img, script)").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert "?q=" in path or MARKUP in page.locator("main").text_content()
    assert page.locator(".node .name").first.text_content() == name
    assert (
        max(page.locator(".node text").evaluate_all("all => all.map(t => t.getBBox().width)")) < 192
    )
    expect(page.locator("#state")).to_contain_text(r"\u0000\u202e")
    act(page, "Approve")
    expect(page.locator("#status")).to_have_text("Completed")


def test_the_theme_follows_the_system_until_one_is_chosen(desk, serve, page):
    def is_dark():
        return page.evaluate(
            "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 99"
        )

    page.goto(serve(desk.app).url)
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    assert not is_dark()


def test_a_mounted_site_is_signed_in_to_and_a_reader_gets_no_actions(desk, mounted, page):
    run_id, asked = desk.letter.dispatch(), []
    page.on("request", lambda request: asked.append(request.url))
    url = mounted(desk.app, token="write-me", read_token="read-me") + "/"

    def sign_in(token):
        page.get_by_label("Token").fill(token)
        page.get_by_role("button", name="Sign in").click()

    page.goto(f"{url}runs/{run_id}")
    sign_in("wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not know")
    sign_in("read-me")
    expect(page.locator(".actions > *")).to_have_text(["Export"])
    page.get_by_role("button", name="Sign out").click()
    sign_in("write-me")
    act(page, "Signal")
    expect(page.locator("#status")).to_have_text("Completed")

    links = page.locator("a[href]").evaluate_all(
        "links => links.map(link => new URL(link.getAttribute('href'), location).href)"
    )
    assert [each for each in asked + links if not each.startswith(url)] == []


def test_a_page_of_another_origin_cannot_give_a_command(desk, serve, page):
    run_id, other = desk.letter.dispatch(), FastAPI(docs_url=None, redoc_url=None)
    target = f"{serve(desk.app).url}/api/runs/{run_id}/cancel"
    page.goto(f"{serve(desk.app, site=other).url}/openapi.json")

    page.set_content(f'<form method="post" action="{target}"><button>Go</button></form>')
    with page.expect_response(target) as sent:
        page.get_by_role("button").click()
    assert (sent.value.status, desk.status(run_id)) == (403, "waiting_for_signal")


def test_an_operator_decides_tops_up_and_corrects_under_a_prefix(app, mounted, page):
    desk, url = Desk(app), mounted(app)
    app.set_cost_unit("usd")
    app.set_shared_budget("org/acme", usd(1), per="month")

    @app.step(cost_units=usd(2))
    def pay(ctx):
        with ctx.spend(up_to=usd(3)):
            pass

    @app.workflow("refund").as_code
    async def refund(run, state):
        for dollars in 10, 100:
            await run.wait_for_decision("refund", about={"dollars": dollars})
        await run.step(pay)

    run_id, refusal = desk.worked(refund, charge_to="org/acme"), page.locator("dialog .refusal")
    page.goto(f"{url}/decisions")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    for key in "Enter", "Tab", "Tab", "Enter":
        page.keyboard.press(key)
    app.reject(run_id)
    desk.work()
    expect(page.locator("main pre")).to_contain_text('"dollars": 100')
    expect(page.locator("dialog pre")).not_to_contain_text("100")
    confirm(page)
    expect(refusal).to_contain_text("opened after")
    page.keyboard.press("Escape")
    act(page, "Approve")
    expect(page.locator("main")).to_contain_text("No run is waiting for a decision.")
    desk.work()

    page.get_by_role("link", name="Budgets").click()
    expect(page.locator("#budgets")).to_contain_text("1 run held back")
    act(page, "Top up", cost_units="0,25")
    expect(refusal).to_contain_text("Amount must be dollars")
    confirm(page, cost_units=" $1,000.000001 ")
    expect(page.locator("#budgets")).to_contain_text("$0.00 / $1,001.000001")
    act(page, "Change", max_cost_units="7")
    expect(page.locator("#budgets")).to_contain_text("$1,007.000001")
    assert app.shared_budget("org/acme").per == "month"
    desk.work()

    page.goto(f"{url}/charges")
    act(page, "Correct", cost_units="0.07")
    expect(page.locator("#total h2")).to_have_text("$2.07")


def test_a_lost_answer_is_a_repeat_only_for_the_same_request(desk, serve, page):
    def lose(route):
        route.fetch()
        route.abort()

    run_id, refusal = desk.letter.dispatch(), page.locator("dialog .refusal")
    desk.app.pause(run_id)
    page.goto(f"{serve(desk.app).url}/runs/{run_id}")
    page.route("**/signal", lose, times=3)

    act(page, "Signal", name="replly")
    expect(page.locator("dialog .warning")).to_contain_text("It waits for reply.")
    for payload in "1", "1", "2":
        confirm(page, name=" reply ", payload=payload)
        expect(refusal).to_contain_text("It is safe to send it again.")
    confirm(page)
    expect(page.locator("#news")).to_have_text("Sent the signal.")

    signals = [(e.name, e.payload) for e in desk.app.history(run_id) if e.type == "Signaled"]
    assert signals == [("reply", 1), ("reply", 2)]


def test_a_page_and_its_dialog_come_through_a_database_outage(
    loopback_postgres, mounted, page, monkeypatch
):
    with (
        closing(ReusedDatabase(loopback_postgres.url)) as database,
        Proxy(loopback_postgres.port) as proxy,
        Reins(database.emptied().replace(f":{loopback_postgres.port}", f":{proxy.port}")) as app,
    ):
        run_id, pulse = Desk(app).letter.dispatch(), page.locator("#pulse")
        page.goto(f"{mounted(app)}/runs/{run_id}")
        page.get_by_role("button", name="Signal").click()

        monkeypatch.setattr(base, "_PATIENCE_SECONDS", 600)
        proxy.go_down()
        expect(pulse).to_have_text("Stalled")
        proxy.is_down = False
        expect(pulse).to_have_text("Live")

        monkeypatch.setattr(base, "_PATIENCE_SECONDS", 0)
        proxy.go_down()
        confirm(page, payload='"yes"')
        expect(page.locator("dialog .refusal")).to_contain_text("The database cannot be reached.")
        expect(page.locator("#outage")).to_contain_text("cannot be reached. This page is as of")
        monkeypatch.undo()
        proxy.is_down = False
        confirm(page)
        expect(page.locator("#status")).to_have_text("Completed")
        expect(pulse).to_have_text("Live")
        assert app.result(run_id) == {"reply": "yes"}
