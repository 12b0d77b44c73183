"""A key has one run at a time, and no signal to it vanishes unreported."""

import asyncio
import contextlib

import pydantic
import pytest

from reins import (
    ArgumentError,
    BudgetExceededError,
    PayloadError,
    Reins,
    ResultTimeoutError,
    RunEndedError,
    RunStateError,
)
from reins.application.reins import runtime_of
from reins.infrastructure.inbox import mailbox


@pytest.fixture
def say(app):
    def say(workflow, text, state=None, key=None, **options):
        return app.signal(app.session(workflow, "one", state, **options), "say", text, key)

    return say


def statuses(app):
    return [str(run.status) for run in reversed([*app.list_workflows()])]


def test_the_first_signal_starts_the_run_and_later_ones_join_it(app, sandbox, chat, say, reply):
    first = say(chat, "a", {"n": 1}, tags={"user": "7"})
    assert app.workflow_status(first.run_id).state == {"n": 1}
    sandbox.run_until_idle()
    second, by_id = say("chat", "b", {"n": 2}), app.signal(first.run_id, "say", "c")
    other = app.signal(app.session(chat, "two"), "say", "d")
    sandbox.run_until_idle()
    assert [*map(reply, (first, second, by_id, other))] == ["A", "B", "C", "D"]
    assert first.run_id == second.run_id == by_id.run_id != other.run_id


def test_another_workflow_tenant_or_budget_is_refused(app, chat, once, say):
    app.set_shared_budget("user", 10)
    say(chat, "a", tenant="acme", charge_to="user")
    say(chat, "a", tenant="acme", charge_to=["user"], priority=3)
    for workflow, options, difference in [
        (once, {"tenant": "acme", "charge_to": "user"}, "workflow is 'chat', not 'once'"),
        (chat, {"tenant": "rival", "charge_to": "user"}, "tenant is 'acme', not 'rival'"),
        (chat, {"tenant": "acme"}, "charge_to is"),
    ]:
        with pytest.raises(RunStateError, match=difference):
            say(workflow, "b", **options)


def test_a_bad_session_is_refused_as_it_is_made(app, chat):
    for key, options in [("", {}), (7, {}), ("one", {"colour": "red"}), ("one", {"tenant": ""})]:
        with pytest.raises(ArgumentError):
            app.session(chat, key, **options)
    with pytest.raises(ArgumentError, match="idempotency_key is for a single dispatch or signal"):
        app.session(chat, "one", idempotency_key="a")
    assert app.session(chat, "one", {"n": 1}) == app.session(chat, "one", {"n": 1})
    app.end_session("never used")
    assert statuses(app) == []


def test_the_next_run_has_the_state_and_options_of_its_first_signal(app, sandbox, once, say, reply):
    receipts = [say(once, text, {"n": n}, priority=n) for n, text in enumerate("abc")]
    receipts.append(app.signal(receipts[0].run_id, "say", "d"))
    sandbox.run_until_idle()
    texts, numbers, run_ids = zip(*map(reply, receipts), strict=True)
    assert (texts, numbers) == (("A", "B", "C", "D"), (0, 1, 2, 2))
    assert [app.workflow_status(run_id).priority for run_id in run_ids] == [0, 1, 2, 2]
    assert statuses(app) == ["completed"] * 4
    with pytest.raises(RunEndedError):
        app.signal(run_ids[0], "say", "e")


def test_a_builder_workflow_handles_a_key_s_work_in_order(app, sandbox, calls):
    handle = app.step(name="handle")(lambda state: calls.append(state["n"]))
    flow = app.workflow("flow").wait_for_signal("event").then(handle)
    for n in range(5):
        app.signal(app.session(flow, "one"), "event", {"n": n})
    with pytest.raises(PayloadError):
        app.signal(app.session(flow, "one"), "event", "no mapping")
    sandbox.run_until_idle()
    assert calls == [0, 1, 2, 3, 4]


def test_signals_of_other_names_wait_for_the_wait_that_wants_them(app, sandbox):
    flow = app.workflow("flow").wait_for_signals(["a", "b"])
    first, *_ = [app.signal(app.session(flow, "one"), name, n) for n, name in enumerate("aab")]
    assert sandbox.result(first.run_id) == {"a": 0, "b": 2}
    last = app.signal(app.session(flow, "one"), "b", 3)
    assert sandbox.result(last.run_id) == {"a": 1, "b": 3}


def test_a_key_is_remembered_across_the_session_s_runs(app, sandbox, once, say, calls):
    first, queued = say(once, "a", key="1"), say(once, "b", key="2")
    assert say(once, "x", key="2") == queued
    sandbox.run_until_idle()
    assert [say(once, "x", key="1"), say(once, "x", key="2")] == [first, queued]
    sandbox.run_until_idle()
    assert (calls, statuses(app)) == (["a", "b"], ["completed"] * 2)


def test_a_run_that_failed_and_passed_its_mail_on_cannot_be_retried(
    app, sandbox, chat, say, reply, no_reply
):
    lost, passed_on = say(chat, "fail"), say(chat, "b")
    sandbox.run_until_idle()
    no_reply(lost, "lost its voice")
    assert reply(passed_on) == "B"
    app.end_session("one")
    with pytest.raises(RunStateError, match="has gone on in run"):
        app.retry(lost.run_id)


def test_a_retried_run_gets_its_session_back_only_if_that_is_free(app, sandbox, chat, say, reply):
    lost = say(chat, "fail")
    sandbox.run_until_idle()
    later = say(chat, "bye")
    with pytest.raises(RunStateError, match=f"now belongs to run {later.run_id}"):
        app.retry(lost.run_id)
    sandbox.run_until_idle()
    sandbox.replace("shout", lambda text: text)
    app.retry(lost.run_id)
    assert say(chat, "c").run_id == lost.run_id
    sandbox.run_until_idle()
    assert reply(lost) == "fail"


def test_a_run_that_fails_before_it_reads_starts_no_other(
    app, sandbox, shout, say, reply, no_reply
):
    @app.workflow("flow").as_code
    async def flow(run, state):
        await run.step(shout, "fail")
        (await run.receive("say")).reply("at last")

    receipt = say(flow, "a")
    sandbox.run_until_idle()
    no_reply(receipt, "failed without reading it")
    assert statuses(app) == ["failed"]
    sandbox.replace("shout", lambda text: text)
    app.retry(receipt.run_id)
    sandbox.run_until_idle()
    assert reply(receipt) == "at last"


def test_a_passed_deadline_passes_the_mail_on_whoever_notices(app, sandbox, chat_of, say, reply):
    chat = chat_of(app.workflow("chat").must_complete_within(60))
    first = say(chat, "a")
    sandbox.run_until_idle()
    app.pause(first.run_id)
    second = say(chat, "b")
    sandbox.jump(61)
    app.resume(first.run_id)
    assert statuses(app) == ["failed", "running"]
    sandbox.run_until_idle()
    assert reply(second) == "B"


@pytest.mark.parametrize("how", ["cancel", "end_session"])
def test_what_a_cancelled_run_leaves_is_reported(app, sandbox, chat, say, reply, no_reply, how):
    run_id = say(chat, "a").run_id
    sandbox.run_until_idle()
    unread = say(chat, "b")
    getattr(app, how)(run_id if how == "cancel" else "one")
    sandbox.run_until_idle()
    no_reply(unread, "was cancelled without reading" if how == "cancel" else "'one' was ended")
    fresh = say(chat, "c")
    sandbox.run_until_idle()
    assert (reply(fresh), statuses(app)) == ("C", ["cancelled", "waiting_for_signal"])


@pytest.mark.parametrize("limits", [{"max_cost_units": 1}, {"max_transitions": 2}])
def test_a_new_signal_is_no_way_round_a_budget(app, sandbox, chat_of, say, reply, limits):
    ((limit, allowed),) = limits.items()
    chat = chat_of(getattr(app.workflow("chat"), limit)(allowed))
    receipts = [say(chat, text, key=text) for text in "abc"]
    sandbox.run_until_idle()
    for stopped in (lambda: say(chat, "d"), *(lambda r=r: reply(r) for r in receipts[1:])):
        with pytest.raises(BudgetExceededError, match="raise-budget") as refusal:
            stopped()
        assert (refusal.value.limit, refusal.value.allowed) == (limit, allowed)
    assert say(chat, "c", key="c") == receipts[2]
    app.raise_budget(receipts[0].run_id, **{limit: 100})
    sandbox.run_until_idle()
    assert [*map(reply, receipts)] == ["A", "B", "C"]


@pytest.mark.parametrize("budget", ["tree", "shared", "the child's own"])
def test_a_new_signal_is_no_way_round_a_budget_that_stopped_a_child(
    app, sandbox, noop, reply, no_reply, tmp_path, budget
):
    app.set_shared_budget("team", 1 if budget == "shared" else 100)
    leaf = app.workflow("leaf").then(noop)
    if budget == "the child's own":
        leaf = leaf.then(noop).max_cost_units(1)
    middle = app.workflow("middle").run_workflow(leaf, "result")

    @app.workflow("chat").max_tree_cost_units(1 if budget == "tree" else 100).as_code
    async def chat(run, state):
        while True:
            message = await run.receive("say")
            await run.wait_for_workflows(await run.start_workflows([0], middle))
            message.reply(run.id)

    session = app.session(chat, "one", charge_to="team")
    receipts = [app.signal(session, "say") for _ in range(3)]
    sandbox.run_until_idle()
    if budget == "the child's own":  # Each message has that anew, in whichever run.
        for receipt in receipts:
            no_reply(receipt, "max_cost_units allows 1")
        return
    for stopped in (lambda: app.signal(session, "say"), lambda: reply(receipts[2])):
        with pytest.raises(BudgetExceededError, match="'one' is stopped") as refusal:
            stopped()
        assert (refusal.value.allowed, refusal.value.needed) == (1, 2)
    run_id = receipts[0].run_id
    with Reins(f"sqlite:///{tmp_path}/other.db") as other:
        other.import_run(app.export(run_id))
        with pytest.raises(BudgetExceededError):
            other.wait_for_reply(receipts[1], 0)
    if budget == "tree":
        app.raise_budget(run_id, max_tree_cost_units=9)
    else:
        app.top_up("team", 9)
    sandbox.run_until_idle()
    assert [*map(reply, receipts)] == [run_id] * 3


def test_an_ended_session_s_run_cleans_up_and_takes_none_of_the_next_one_s_mail(
    app, sandbox, shout, say, reply, no_reply, calls
):
    @app.workflow("tidy").as_code
    async def tidy(run, state):
        try:
            while True:
                (await run.receive("say")).reply(run.id)
        finally:
            await run.sleep(60)
            await run.step(shout, "tidied")

    old = say(tidy, "a")
    sandbox.run_until_idle()
    unread = say(tidy, "unread")
    app.end_session("one")
    no_reply(unread, "'one' was ended")
    new = say(tidy, "b")
    sandbox.run_until_idle()
    assert (reply(new), calls) == (new.run_id, [])
    sandbox.advance(60)
    assert (app.workflow_status(old.run_id).status, calls) == ("cancelled", ["tidied"])
    assert say(tidy, "c").run_id == new.run_id != old.run_id


@pytest.mark.parametrize("how", ["end_session", "purge"])
def test_a_stopped_session_can_be_ended_or_purged(app, sandbox, chat_of, say, no_reply, how):
    chat = chat_of(app.workflow("chat").max_cost_units(1))
    first, taken, unread = (say(chat, text) for text in "abc")
    sandbox.run_until_idle()
    getattr(app, how)(first.run_id if how == "purge" else "one")
    for receipt in (taken, unread):
        no_reply(receipt, "purged" if how == "purge" else "was ended")
    fresh = say(chat, "d")
    if how == "end_session":
        with pytest.raises(RunStateError, match="was ended"):
            app.raise_budget(first.run_id, max_cost_units=9)
    sandbox.run_until_idle()
    assert app.wait_for_reply(fresh, 0) == "D"


def test_a_stopped_session_that_has_undone_its_steps_says_to_end_it(app, sandbox, say):
    work, undo = (app.step(lambda: None, name=name) for name in ("work", "undo"))
    flow = app.workflow("w").max_cost_units(1).then(work, compensate=undo).then(work, name="more")
    say(flow, "a")
    sandbox.run_until_idle()
    with pytest.raises(BudgetExceededError, match=r"cannot be continued\. End the session"):
        say(flow, "b")


def test_a_signal_that_comes_just_as_its_run_ends_is_passed_on(
    app, sandbox, once, say, reply, monkeypatch
):
    look, late = mailbox.oldest, []

    def look_and_be_overtaken(*args, **options):
        found = look(*args, **options)
        late.extend([] if late else [say(once, "b")])
        return found

    monkeypatch.setattr(mailbox, "oldest", look_and_be_overtaken)
    first = say(once, "a")
    sandbox.run_until_idle()
    assert late[0].run_id == first.run_id
    assert [reply(first)[0], reply(late[0])[0]] == ["A", "B"]


def test_a_run_that_ends_just_as_a_signal_comes_is_followed_by_another(
    app, sandbox, once, say, reply, monkeypatch
):
    first, put = say(once, "a"), mailbox.put

    def be_overtaken(*args):
        monkeypatch.undo()
        sandbox.run_until_idle()
        put(*args)

    monkeypatch.setattr(mailbox, "put", be_overtaken)
    second = say(once, "b")
    sandbox.run_until_idle()
    assert reply(second)[2] == second.run_id != first.run_id


@pytest.mark.parametrize("is_outage", [False, True])
@pytest.mark.parametrize("style", ["timeout", "asyncio"])
def test_reading_until_a_timeout_is_a_debounce(app, sandbox, say, calls, style, is_outage):
    flush = app.step(name="flush")(lambda batch: calls.append("".join(batch)))

    @app.workflow("flow").as_code
    async def flow(run, state):
        batch = []
        with contextlib.suppress(TimeoutError):
            while True:
                if style == "timeout":
                    batch.append(await run.wait_for_signal("say", 10))
                else:
                    batch.append(await asyncio.wait_for(run.wait_for_signal("say"), 10))
        await run.step(flush, batch)

    for text, seconds in zip("abcde", (8, 8, 30, 1, 30), strict=True):
        say(flow, text)
        (sandbox.jump if is_outage else sandbox.advance)(seconds)
    sandbox.advance(11)
    assert calls == ["abc", "de"]


def test_a_run_begins_no_earlier_than_the_signal_that_it_is_for(app, sandbox, say, monkeypatch):
    @app.workflow("flow").as_code
    async def flow(run, state):
        with contextlib.suppress(TimeoutError):
            message = await run.receive("say", timeout=10)
            message.reply(message.payload)

    def after_standing_still(*arguments, **options):
        monkeypatch.undo()
        sandbox.jump(60)
        late.append(say(flow, "b"))
        return mailbox.oldest(*arguments, **options)

    late = []
    say(flow, "a")
    monkeypatch.setattr(mailbox, "oldest", after_standing_still)
    sandbox.run_until_idle()

    assert app.wait_for_reply(*late, 0) == "b"


class Line(pydantic.BaseModel):
    text: str


def test_a_payload_that_does_not_fit_ends_no_conversation(app, sandbox, say, reply, no_reply):
    @app.workflow("flow").as_code
    async def flow(run, state):
        while True:
            message = await run.receive("say", model=Line)
            message.reply(message.payload.text)

    early, good = say(flow, {"text": 5}), say(flow, Line(text="a"))
    sandbox.run_until_idle()
    no_reply(early, "it was refused.*text")
    assert reply(good) == "a"
    runtime_of(app).registry.payload_models.clear()
    with pytest.raises(PayloadError, match="text"):
        say(flow, {"words": "b"})


def test_an_import_takes_its_key_only_if_that_is_free(app, sandbox, chat, say, reply):
    first = say(chat, "a", key="1")
    sandbox.run_until_idle()
    export = app.export(first.run_id)
    app.end_session("one")
    sandbox.run_until_idle()
    app.purge(first.run_id)
    rival = say(chat, "bye")
    with pytest.raises(RunStateError, match=f"cannot be imported.*{rival.run_id}"):
        app.import_run(export)
    sandbox.run_until_idle()
    app.import_run(export)
    assert (say(chat, "x", key="1"), reply(first)) == (first, "A")
    second = say(chat, "b")
    with pytest.raises(ResultTimeoutError):
        reply(second)
    app.resume(first.run_id)
    sandbox.run_until_idle()
    assert (second.run_id, reply(second)) == (first.run_id, "B")
