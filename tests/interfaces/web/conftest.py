"""The site in this process, on a loopback server, and in Chromium."""

import os
import shutil
import threading
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright
from starlette.testclient import TestClient

from reins import Reins
from reins.interfaces.web import asgi_app, cached_figures
from reins.interfaces.web.server import Server
from support.waiting import eventually

PATIENCE_MS = 30_000


@pytest.fixture(autouse=True)
def _patient(monkeypatch):
    """On a busy machine, figures would otherwise be those of an earlier count."""
    monkeypatch.setattr(cached_figures, "PATIENCE_SECONDS", 60)


@pytest.fixture
def local(sqlite_url):
    """An app for what does not depend on the kind of store."""
    with Reins(sqlite_url) as app:
        yield app


@pytest.fixture
def client_of():
    with ExitStack() as stack:

        def connect(app, peer="127.0.0.1", **options):
            site = asgi_app(app, **options)
            return stack.enter_context(TestClient(site, "http://localhost", client=(peer, 1)))

        yield connect


@pytest.fixture
def client(app, client_of):
    return client_of(app)


@pytest.fixture
def serve():
    """Start a real server on a free loopback port."""
    with ExitStack() as stack:

        def start(app, token=None, read_token=None, port=0, site=None):
            server = Server(app, "127.0.0.1", port, token, read_token, ())
            server.config.app = site or server.config.app
            thread = threading.Thread(target=server.run, args=([server.listener],))
            server.stop = lambda: (setattr(server, "should_exit", True), thread.join())
            thread.start()
            stack.callback(server.stop)
            eventually(lambda: server.started)
            return server

        yield start


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: while Playwright runs, this thread can start no event loop."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        if os.environ.get("REINS_TEST_REQUIRE_BROWSER"):
            pytest.fail("chromium was not found, and this run allows no skip.", pytrace=False)
        pytest.skip("chromium was not found")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as it:
        yield it


@pytest.fixture
def page(browser, serve):
    """A test fails if a script does, or if a page asks for what its policy forbids."""
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda note: "Security Policy" in note.text and faults.append(note.text))
        yield page
    assert faults == []
