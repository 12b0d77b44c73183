"""examples/support_chat does what its README says."""

import importlib
import os
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect
from starlette.testclient import TestClient

from reins import Reins, usd
from reins.testing import Sandbox
from support.ports import free_port
from support.provider import Provider, Reply
from support.waiting import eventually

ROOT = Path(__file__).parents[3]


@pytest.fixture
def provider(request, monkeypatch):
    """The one that the parameter names. Without one, the example has its stand-in."""
    monkeypatch.setenv("SUPPORT_CHAT_MODEL", getattr(request, "param", ""))
    with Provider(answer=lambda request: Reply(text="From afar.")) as provider:
        for maker, url in ("OPENAI", provider.openai_url), ("ANTHROPIC", provider.anthropic_url):
            monkeypatch.setenv(f"{maker}_BASE_URL", url)
            monkeypatch.setenv(f"{maker}_API_KEY", "none")
        yield provider


@pytest.fixture
def module(provider, monkeypatch):
    """Each test imports the example anew."""
    monkeypatch.syspath_prepend(ROOT)
    yield lambda name: importlib.import_module(f"examples.support_chat.{name}")
    for name in [name for name in sys.modules if name.startswith("examples.support_chat")]:
        del sys.modules[name]


@pytest.fixture
def sandbox(module, sqlite_url, monkeypatch):
    monkeypatch.setattr(module("stand_in"), "SECONDS_PER_WORD", 0)
    with Sandbox(module("agent").app, sqlite_url) as sandbox:
        module("agent").set_limits()
        yield sandbox


@pytest.fixture
def site(module, sandbox):
    return TestClient(module("site").site)


@pytest.fixture
def chat():
    return f"/api/chats/{uuid.uuid4()}"


@pytest.fixture
def ask(site, sandbox, chat):
    def ask(text):
        question = {"request_id": str(uuid.uuid4()), "text": text}
        site.post(f"{chat}/questions", json=question).raise_for_status()
        sandbox.run_until_idle()
        return site.get(chat).json()["turns"][-1]["answer"]

    return ask


def test_a_conversation_outlasts_starting_over_and_is_its_customer_s_alone(
    module, site, chat, ask, monkeypatch
):
    monkeypatch.setattr(module("agent"), "TURNS_PER_REPLAY", 2)
    assert ask("Where is 1042?").endswith("the bookshelf, is on its way, and due on Friday.")
    assert ask("And 7?") == "Let me look.\n\nThere is no order 7."
    assert ask("Refund 1041") is None
    shown = site.get(chat).json()
    assert [turn["question"] for turn in shown["turns"]][:2] == ["Where is 1042?", "And 7?"]
    verdict = {"name": shown["decisions"][0]["name"], "version": shown["version"]}
    verdicts = [verdict | {"is_approved": answer} for answer in (False, True)]
    assert [site.post(f"{chat}/verdicts", json=v).status_code for v in verdicts] == [204, 409]
    ask("Thanks")
    assert site.get(chat).json()["turns"][2]["answer"].endswith("has declined this refund.")
    site.cookies["customer"] = "2"
    assert site.get(chat).json()["turns"] == []


@pytest.mark.parametrize(
    "provider", ["openai:gpt-4o-mini", "anthropic:claude-haiku-4-5"], indirect=True
)
def test_one_setting_switches_to_a_provider_whose_bill_the_usage_page_shows(
    provider, module, site, ask
):
    provider.script.append(Reply(status=400))
    assert [ask("Hello"), ask("Hello")] == [module("agent").APOLOGY, "From afar."]
    (customer,) = site.get("/api/usage").json()["customers"]
    assert (customer["keys"], customer["cost_units"]) == (["user:1"], provider.billed)


@pytest.fixture
def server(sqlite_url):
    """The README's one command."""
    port = free_port()
    command = [sys.executable, "-m", "examples.support_chat", f"--port={port}"]
    environment = os.environ | {"REINS_DATABASE_URL": sqlite_url, "SUPPORT_CHAT_MODEL": ""}
    with psutil.Popen(command, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: any(c.status == "LISTEN" for c in server.net_connections()), 60)
            server.url = f"http://127.0.0.1:{port}"
            yield server
        finally:
            workers = server.children(recursive=True)
            server.send_signal(signal.SIGTERM)
            _, left = psutil.wait_procs([server, *workers], 30)
            for process in left:
                process.kill()
    assert left == []


@pytest.mark.timeout(300)
def test_a_customer_s_day_in_a_browser(module, server, page, sqlite_url):
    greeting, answers = module("stand_in").GREETING, page.locator(".answer")
    notice = page.locator("#out-of-money")

    def say(text):
        page.get_by_label("Your message").fill(text)
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".question").last).to_have_text(text)

    def is_answered(text):
        expect(answers.last).to_have_class("answer", timeout=120_000)  # A worker may be starting.
        expect(answers.last).to_contain_text(text)

    page.add_init_script("""
        window.shown = [];
        new MutationObserver(() => shown.push(document.querySelector(".open")?.textContent ?? ""))
            .observe(document, {subtree: true, childList: true})
    """)
    page.goto(server.url)
    say("<b>Hello</b>")
    expect(answers).to_contain_text("I can tell", timeout=120_000)  # The worker is starting.
    (supervisor,) = server.children()
    for worker in (workers := supervisor.children()):
        worker.suspend()  # Or it could finish before a slow reload does.
    page.reload()
    expect(page.locator(".open")).to_contain_text("I can tell")
    for worker in workers:
        worker.kill()
    is_answered(greeting)
    shown = page.evaluate("shown")
    assert all(map(greeting.startswith, shown))
    written = [text for text in shown if text]
    assert written != sorted(written)  # It began again.

    say("Refund order 1041")
    expect(page.locator("#decisions")).to_contain_text("Refund order 1041")
    page.reload()
    page.get_by_role("button", name="Approve").click()
    is_answered("$39 is on its way back")

    chat_id = page.url.rpartition("=")[2]
    limits = {
        f"chat:1:{chat_id}": (None, "This conversation has too little"),
        "user:1": ("day", "You have too little left today"),
        "org:shop": ("month", "The shop has too little"),
    }
    with Reins(sqlite_url) as app:
        for name, (per, message) in limits.items():
            app.set_shared_budget(name, app.shared_budget(name).cost_units + 1, per=per)
            say(f"Where is order 1042? ({per})")
            expect(notice).to_contain_text(message)
            page.reload()
            notice.get_by_role("button", name="Add $0.05").click()
            is_answered("due on Friday")
            expect(notice).to_be_hidden()
            assert app.shared_budget(name).topped_up == usd("0.05")
        say("Refund order 1042")
        expect(page.locator("#decisions")).to_contain_text("Refund order 1042")
        app.end_session(f"chat:1:{chat_id}")
        is_answered("will get no answer")
        spent = app.shared_budget("org:shop").cost_units

    page.get_by_role("link", name="Usage").click()
    cost = page.locator("#customers td").last
    expect(cost).to_contain_text("$")
    assert float(cost.inner_text()[1:]) == pytest.approx(spent / 1e6, abs=1e-4)
    expect(page.locator("#estimated")).to_contain_text("is an estimate")
