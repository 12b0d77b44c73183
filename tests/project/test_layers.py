"""The rules of the layout that import-linter cannot hold, since they are not about imports."""

import ast
from pathlib import Path

import pytest

from reins.domain.events import EVENT_TYPES

ROOT = Path(__file__).parents[2]
OUTER_LAYERS = ("infrastructure", "application", "workers", "integrations", "interfaces", "testing")
EVENTS = {kind.__name__ for kind in EVENT_TYPES}


def recordings(source):
    """The lines that make an event, hand its class to `record`, or fold one into a run."""
    for call in ast.walk(ast.parse(source)):
        if isinstance(call, ast.Call):
            called = name_of(call.func)
            is_recorded = called in ("record", "declare") and EVENTS & {*map(name_of, call.args)}
            if called in EVENTS or called == "fold" or is_recorded:
                yield call.lineno


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def test_only_the_domain_records_events_and_folds_them():
    files = [file for layer in OUTER_LAYERS for file in (ROOT / layer).rglob("*.py")]
    found = [(file.name, line) for file in files for line in recordings(file.read_text("utf-8"))]

    assert files
    assert found == []


@pytest.mark.parametrize(
    "line", ["run.record(Paused, reason='')", "lifecycle.Paused(reason='')", "run.fold(event)"]
)
def test_a_recording_is_noticed(line):
    assert [*recordings(line)] == [1]
