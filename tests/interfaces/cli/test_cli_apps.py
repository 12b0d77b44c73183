"""Loading a user's app, and `reins check`."""

import json
from pathlib import Path

import pytest

from reins.application.reins import runtime_of

SHOP = """
from reins import Reins

app = Reins({url!r})
print("loading")

@app.step
def {handler}(state): ...

order = app.register(app.workflow("order").wait_for_signal("paid").then({handler}))
app.schedule("nightly", order, cron="0 3 * * *")
"""


def deploy(url, handler):
    Path("shop.py").write_text(SHOP.format(url=url, handler=handler))


@pytest.fixture
def order(app):
    return app.workflow("order").wait_for_signal("paid").then(app.step(lambda: None, name="ship"))


@pytest.mark.parametrize("command", ["worker", "check"])
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("\nimport gone", "shop.py, line 2: ModuleNotFoundError: No module named 'gone'"),
        ("import json\ndef f():\n    json.loads('')\nf()", "shop.py, line 3: JSONDecodeError"),
        ("\n\ndef (", "shop.py, line 3: SyntaxError"),
        ("import reins\nreins.Reins().workflow('')", "shop.py, line 2: DefinitionError"),
        ("import reins\nshop = reins.Reins()", "Did you mean shop:shop?"),
        ("app = 3", "no Reins app named 'app'"),
    ],
)
def test_a_broken_module_is_reported_with_its_line(bare, command, source, cause):
    Path("shop.py").write_text(source)

    assert cause in bare(command, "shop:app").reason()


def test_a_missing_module_is_told_from_a_missing_import(bare):
    assert f"no module 'my.shop' in {Path.cwd()}" in bare("worker", "my.shop:app").reason()


def test_check_lists_stranded_runs_and_fails(bare, url, order):
    run_id = order.dispatch()
    deploy(url, "send")

    plain, as_json = bare("check", "shop:app"), bare("check", "shop:app", "--json")

    assert (plain.code, as_json.code) == (1, 1)
    assert plain.out == f"{run_id}  order  The app lacks the handler 'ship'.\n"
    assert "would strand 1 of 1 unfinished run" in plain.err
    assert [run["id"] for run in json.loads(as_json.out)["stranded"]] == [run_id]


def test_check_writes_nothing_even_if_the_module_does(app, bare, url, order, monkeypatch):
    monkeypatch.setenv("REINS_DATABASE_URL", "sqlite:///ignored.db")
    order.dispatch()
    before = runtime_of(app).database.fetch("last_position")
    deploy(url, "ship")

    assert bare("check", "shop:app", "--json").json == {"checked": 1, "stranded": []}
    assert runtime_of(app).database.fetch("last_position") == before
    assert list(Path().iterdir()) == [Path("shop.py")]


def test_check_prefers_db_and_creates_no_database(bare, local):
    deploy("sqlite:///own.db", "ship")

    assert "There is no Reins database" in bare("check", "shop:app").err
    assert (
        "Checked 1 unfinished run" in bare("check", "shop:app", "--db", "sqlite:///reins.db").text
    )
    assert not Path("own.db").exists()
