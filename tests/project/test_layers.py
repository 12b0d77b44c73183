"""The rules of the layout that import-linter cannot hold."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import reins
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


def private_names(source, package):
    """What it takes from Reins, beyond the public names and the other integrations."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            names = [f"{module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "reins":
            names = [f"reins.{node.attr}"]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for top, *inner in (name.split(".") for name in names):
            if top == "reins" and inner and inner[0] not in ("integrations", *reins.__all__):
                yield ".".join(inner)


def test_integrations_use_public_names_alone():
    found = {
        file.name: [*private_names(file.read_text("utf-8"), ".".join(("reins", *folders)))]
        for file in (ROOT / "integrations").rglob("*.py")
        for folders in [file.parent.relative_to(ROOT).parts]
    }

    assert "clients.py" in found
    assert {name: private for name, private in found.items() if private} == {
        "extras.py": ["domain.errors.needs_extra"]  # A sentence that the lower layers say too.
    }


@pytest.mark.parametrize(
    "line", ["from ..domain import errors", "import reins.workers", "reins.domain.errors"]
)
def test_a_private_name_is_noticed(line):
    assert [*private_names(line, "reins.integrations")]
