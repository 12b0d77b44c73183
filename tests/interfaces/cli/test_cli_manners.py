"""What holds for every command: the choice of database, exit codes, and safe output."""

import re
from pathlib import Path

import pytest

from reins import NonRetryableError, Reins, Worker
from reins.interfaces.cli import command_table
from support.ports import free_port

RUN = "0199aaaa-0000-7000-8000-000000000000"
HOSTILE = "[red]x[/nope] :fire: \x1b]0;title\x07\x9b2J\r\u202e"
MANUAL = Path(__file__).parents[3] / "docs/reference/cli.md"


def paths(group=command_table.REINS):
    for name, entry in group.commands.items():
        is_group = isinstance(entry, command_table.Group)
        yield from (f"{name} {path}" for path in paths(entry)) if is_group else [name]


@pytest.mark.parametrize("path", [*paths()])
def test_the_manual_has_every_command_and_option(bare, path):
    manual = MANUAL.read_text(encoding="utf-8")
    options = set(re.findall(r"--[a-z-]+[a-z](?= )", bare(*path.split(), "--help").text))

    assert f"reins {path}" in manual
    assert {option for option in options if option not in manual} == set()


def test_db_is_taken_at_any_level_and_beats_the_variable(bare, local, monkeypatch):
    monkeypatch.setenv("REINS_DATABASE_URL", "sqlite:///elsewhere.db")
    assert "elsewhere.db" in bare("workflow", "list").reason()

    for at in range(3):
        words = ["workflow", "list", "--json"]
        assert len(bare(*words[:at], "--db", "sqlite:///reins.db", *words[at:]).json) == 1


def test_only_a_command_that_adds_something_new_creates_a_database(cli, url):
    on_a_run = "status timeline replay fork export approve reject cancel pause resume retry"
    for command in (
        *(f"workflow {verb} {RUN}" for verb in on_a_run.split()),
        *(f"workflow signal {RUN} go", f"workflow raise-budget {RUN} --max-cost-units 5"),
        *("workflow list", "workflow list --json", "workflow set-current a b"),
        *("events export", "budget list", "budget show a", "queue pause a", "queue resume a"),
    ):
        outcome = cli(*command.split())
        assert "There is no Reins database" in outcome.reason()
        assert outcome.out == ""
    assert not Path(url.removeprefix("sqlite:///")).exists()


def test_a_file_that_is_no_database_is_named_and_left_alone(bare):
    Path("notes.txt").write_text("my notes\n" * 100)

    assert "notes.txt" in bare("--db", "sqlite:///notes.txt", "workflow", "dispatch", "a").reason()
    assert Path("notes.txt").read_text() == "my notes\n" * 100


def test_a_password_is_never_printed(bare, local):
    place = f"127.0.0.1:{free_port()}/db"
    for url in (f"postgresql://me:s3cret@{place}", f"postgresql://{place}?password=s3cret"):
        unreachable = bare("--db", url, "workflow", "list").reason()
        assert "Cannot reach" in unreachable
        misplaced = bare(url).reason(2) + bare("workflow", "list", url).reason(2)
        assert "s3cret" not in unreachable + misplaced + bare("workflow", "status", url).reason()
    for typed in ("postgres://me:s3cret too@/db", "?sslpassword=s3cret", "password='my s3cret'"):
        assert "s3cret" not in bare("workflow", "list", typed).reason(2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("workflow lst", "Did you mean 'list'"),
        ("workflow status", "Missing argument"),
        ("workflow list --status done", "completed"),
        ("workflow list --limit -1", "--limit"),
        ("workflow list --db=", "empty"),
        ("workflow dispatch a --tag plain", "KEY=VALUE"),
        ("workflow dispatch a --tag a=1 --tag a=2", "two values"),
        ("workflow dispatch a --strict", "--idempotency-key"),
        ("budget set a --max-cost-units 1 --per week", "month"),
        ("worker shop", "module:app"),
        ("worker ./src/shop.py", "src.shop:app"),
        ("worker shop:app --max-memory lots", "512MiB"),
        ("worker shop:app --concurrency 0", "--concurrency"),
    ],
)
def test_wrong_usage_exits_2_with_one_line(bare, words, cause):
    assert cause in bare(*words.split()).reason(2)
    assert list(Path().iterdir()) == []


def test_a_group_alone_lists_its_commands(bare):
    outcome = bare("workflow")

    assert outcome.code == 2
    assert "raise-budget" in outcome.err


def test_ctrl_c_is_quiet(bare, local, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Reins, "result", interrupt)
    outcome = bare("workflow", "dispatch", "waits", "--wait")

    assert (outcome.code, outcome.err) == (130, "")
    assert local.workflow_status(outcome.out.strip()).name == "waits"


@pytest.mark.parametrize("terminal", [False, True])
def test_users_text_can_neither_style_nor_steer(bare, local, terminal):
    @local.step(name=HOSTILE)
    def fail():
        raise NonRetryableError(HOSTILE)

    local.set_shared_budget(HOSTILE, 5)
    workflow = local.workflow(HOSTILE).version(HOSTILE).then(fail).charge_to(HOSTILE)
    run_id = workflow.dispatch({HOSTILE: HOSTILE}, idempotency_key=HOSTILE, tags={HOSTILE: HOSTILE})
    Worker(local).run_until_idle()

    for words in (
        *(["workflow", query, run_id] for query in ("status", "timeline", "replay", "export")),
        *(["workflow", "list"], ["workflow", "list", "--json"], ["budget", "list"], [HOSTILE]),
        ["workflow", "dispatch", HOSTILE, "--idempotency-key", HOSTILE, "--wait"],
    ):
        outcome = bare(*words, terminal=terminal)
        printed = outcome.out + outcome.err
        assert "[red]x[/nope] :fire:" in printed
        uncoloured = re.sub(r"\x1b\[[\d;]*m", "", printed) if terminal else printed
        assert uncoloured.replace("\n", "").isprintable()


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
@pytest.mark.parametrize("terminal", [False, True])
def test_a_terminal_without_unicode_gets_what_it_can_show(bare, local, encoding, terminal):
    workflow = local.workflow("日本").max_transitions(2).wait_for_signal("a").wait_for_signal("b")
    local.signal(run_id := workflow.dispatch(), "a")
    options = {"encoding": encoding, "terminal": terminal}

    text = bare("workflow", "status", run_id, **options).text

    assert "\\u65e5\\u672c" in text
    assert "#" * 10 + "." * 10 in text
    assert bare("workflow", "status", run_id, "--json", **options).json["name"] == "日本"
