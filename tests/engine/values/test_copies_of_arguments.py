"""Each call of a handler has arguments of its own, however many items there are."""

import copy
from collections import OrderedDict
from typing import Any

import pytest
from pydantic import BaseModel

from reins import Worker


class Notes(BaseModel):
    notes: Any


@pytest.mark.parametrize(("items", "ballast"), [(16, 0), (17, 0), (17, 4000)])
def test_every_item_and_attempt_in_code_gets_the_arguments_as_given(app, run, items, ballast):
    given = {
        "words": ["hello"],
        "nested": {"deep": [[1]]},
        "pair": (1, [2]),
        "model": Notes(notes=[3]),
        "ordered": OrderedDict(a=[4]),
        "ballast": [0] * ballast,
    }
    seen = []

    @app.step(backoff=[0])
    def meddle(item, settings, ctx):
        seen.append(repr(dict(settings)))
        for each in (
            settings["words"],
            settings["nested"]["deep"][0],
            settings["pair"][1],
            settings["model"].notes,
            settings["ordered"]["a"],
        ):
            each.append(item)
        if (item, ctx.attempt) == (0, 1):
            raise ConnectionError

    @app.workflow("flow").as_code
    async def flow(run, state):
        await run.for_each(range(items), meddle, settings=copy.deepcopy(given))

    assert run(flow).status == "completed"
    assert seen == [repr(given)] * (items + 1)


def test_a_small_dict_is_a_plain_dict_for_any_number_of_items(app):
    @app.step
    def read(item, settings):
        Notes.model_validate(settings).notes.append(item)
        return [type(settings) is dict, settings["notes"]]

    @app.workflow("flow").as_code
    async def flow(run, state):
        return {"seen": await run.for_each(range(40), read, settings={"notes": []})}

    run_id = flow.dispatch()
    Worker(app).run_until_idle()
    assert app.result(run_id, 0)["seen"] == [[True, [item]] for item in range(40)]


@pytest.mark.parametrize("count", [2, 40])
def test_messages_are_copied_alike_however_many_there_are(app, run, count):
    @app.step
    def edit(chat, messages):
        chat["pinned"]["text"] = messages[1]["text"] = "edited"
        return [chat["all"][0]["text"], messages[0]["text"]]

    @app.workflow("flow").as_code
    async def flow(run, state):
        said = [{"text": "first"}] * count
        seen = await run.step(edit, {"pinned": said[0], "all": said}, said)
        return {"seen": seen, "kept": said[0]["text"]}

    assert run(flow).state == {"seen": ["edited", "first"], "kept": "first"}
