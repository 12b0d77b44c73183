from contextvars import copy_context
from dataclasses import replace
from types import SimpleNamespace

import httpx2
import pytest

from reins import CallRefusedError
from reins.domain.budgets.budget import Budget
from reins.integrations.llm import MeteredClient
from reins.testing import make_context
from reins.workers.handlers.context import LocalAccount, context_source
from support.provider import Provider


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def post():
    """Send one body from a handler that is called alone, and say what came of it."""

    def post(path, body, response=None, *, host="models.test", method="POST", **metering):
        account, seen = _Account(), SimpleNamespace(sent=None)

        def answer(request):
            seen.sent = request
            return response or httpx2.Response(429)

        client = MeteredClient(transport=httpx2.MockTransport(answer), **metering)
        ctx, inside = replace(make_context(), _account=account), copy_context()
        inside.run(context_source.set, lambda: ctx)
        given = {"content": body} if isinstance(body, bytes) else {"json": body}
        try:
            seen.response = inside.run(client.request, method, f"https://{host}{path}", **given)
        except CallRefusedError:
            assert (seen.sent, account.held) == (None, None)
            raise
        seen.held, seen.spent = account.held, account.spent
        return seen

    return post


class _Account(LocalAccount):
    held = spent = None

    def __init__(self):
        super().__init__(Budget({}), state_size=1)

    def place(self, amount, *labels, **options):
        self.held = amount
        return super().place(amount, *labels, **options)

    def settle(self, hold, spent):
        self.spent = spent
        return super().settle(hold, spent)
