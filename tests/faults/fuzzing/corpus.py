"""A database with every kind of stored body, for the mutations to start from."""

import sqlite3
from contextlib import closing
from unittest.mock import patch

from formats.first_app import VALUES

from reins.infrastructure.event_log import snapshots
from reins.testing import Sandbox

PAGE = " ".join(map(str, range(300)))
"""Long enough for a changed copy of it to be stored as a delta."""


class Corpus:
    def __init__(self, app, url):
        self.app, self.url = app, url

        @app.step(backoff=[86400])
        def stumble(ctx):
            ctx.checkpoint(VALUES)
            raise OSError("A passing fault.")

        @app.step
        def write(state, ctx):
            ctx.emit("A word")
            ctx.emit(VALUES)
            with ctx.spend(up_to=10, labels={"model": "small"}) as hold:
                hold.settle(3, quantities={"tokens": 7})
            return {"page": f"Draft {state['page']}"}

        @app.workflow("chat").as_code
        async def chat(run, state):
            message = await run.receive("say")
            message.reply(await run.step(write, await run.step(write, {"page": PAGE})))
            await run.step(stumble)

        app.set_shared_budget("acme", 10**6)
        drafts = app.workflow("drafts").then(write).parallel(write, stumble)
        eager = patch.multiple(snapshots, _LEAST_WEIGHT_BETWEEN=0, _BYTES_PER_STEP=0)
        with Sandbox(app, url) as sandbox, eager:
            self.session = app.session(chat, "chat:7", charge_to="acme", tenant="acme")
            self.receipt = app.signal(self.session, "say", VALUES)
            self.unread = app.signal(self.session, "later", VALUES)
            self.ended = app.workflow("note").then(write).dispatch({"page": "A"}, charge_to="acme")
            self.open = drafts.dispatch({"page": PAGE, "values": VALUES})
            sandbox.run_until_idle()
        self.runs = [self.receipt.run_id, self.ended, self.open]
        self.charge = next(app.charges(run_id=self.ended, kind="hold"))

    def connection(self):
        return closing(sqlite3.connect(self.url.removeprefix("sqlite:///"), isolation_level=None))
