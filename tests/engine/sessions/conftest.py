import pytest

from reins import NonRetryableError, NoReplyError
from reins.application.reins import runtime_of
from reins.infrastructure.maintenance import verifying


@pytest.fixture
def shout(app, calls):
    @app.step
    def shout(text):
        calls.append(text)
        if text == "fail":
            raise NonRetryableError("lost its voice")
        return text.upper()

    return shout


@pytest.fixture
def chat_of(shout):
    """Gives a builder a function that answers until it is told "bye"."""

    async def chat(run, state):
        while (message := await run.receive("say")).payload != "bye":
            message.reply(await run.step(shout, message.payload))

    return lambda builder: builder.as_code(chat)


@pytest.fixture
def chat(app, chat_of):
    return chat_of(app.workflow("chat"))


@pytest.fixture
def once(app, shout):
    """Answers one message, together with its state, and ends."""

    @app.workflow("once").as_code
    async def once(run, state):
        message = await run.receive("say")
        message.reply([await run.step(shout, message.payload), state.get("n"), run.id])

    return once


@pytest.fixture
def reply(app):
    return lambda receipt: app.wait_for_reply(receipt, timeout=0)


@pytest.fixture
def no_reply(reply):
    def no_reply(receipt, reason):
        with pytest.raises(NoReplyError, match=reason):
            reply(receipt)

    return no_reply


@pytest.fixture(autouse=True)
def _tables_follow_from_the_log(app):
    yield
    assert verifying.verify(runtime_of(app).store) == []
