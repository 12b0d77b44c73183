"""Following a stream on the command line."""

import json

from reins import Worker


def test_text_runs_on_and_stays_text_and_other_values_get_a_line(app, cli):
    @app.step
    def say(ctx):
        for value in ("Hel", "lo\x1b[2J\nthere", {"n": 1}, "bye"):
            ctx.emit(value)

    run_id = app.workflow("w").then(say).dispatch()
    Worker(app).run_until_idle()
    printed = cli("workflow", "stream", run_id[-8:]).text
    chunks = [*map(json.loads, cli("workflow", "stream", run_id, "--json").text.splitlines())]

    assert printed == 'Hello\\x1b[2J\nthere\n{"n": 1}\nbye\n'
    assert [chunk["value"] for chunk in chunks] == [each.value for each in app.stream(run_id)]
    assert cli("workflow", "stream", run_id, "--after", chunks[2]["position"]).text == "bye\n"


def test_the_status_shows_the_checkpoint(app, cli):
    @app.step(backoff=[60])
    def count(ctx):
        ctx.checkpoint({"done": 7})
        raise OSError

    run_id = app.workflow("w").then(count).dispatch()
    Worker(app).run_until_idle()

    assert "Checkpoint: {'done': 7}" in cli("workflow", "status", run_id).rows
    assert cli("workflow", "status", run_id, "--json").json["pending"]["checkpoint"] == {"done": 7}
