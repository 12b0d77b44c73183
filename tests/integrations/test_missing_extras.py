import importlib
import sys

import pytest

from reins import ArgumentError, Reins


@pytest.mark.parametrize(
    ("integration", "missing", "extra"),
    [
        ("django", "django", "django"),
        ("llm", "httpx2", "llm"),
        ("openai_agents", "agents", "openai-agents"),
        ("pydantic_ai", "pydantic_ai", "pydantic-ai"),
    ],
)
def test_an_integration_names_the_extra_that_it_lacks(integration, missing, extra, monkeypatch):
    package = f"reins.integrations.{integration}"
    for name in [*sys.modules]:
        if f"{name}.".startswith((f"{package}.", f"{missing}.")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, missing, None)

    with pytest.raises(ModuleNotFoundError, match=rf'pip install "\.\[{extra}\]"'):
        importlib.import_module(package)


def test_encryption_names_the_extra_that_it_lacks(sqlite_url, monkeypatch):
    monkeypatch.setitem(sys.modules, "eventsourcing.cryptography", None)

    with pytest.raises(ArgumentError, match=r'pip install "\.\[crypto\]"'):
        Reins(sqlite_url, encryption_key="A" * 43 + "=").find_run("any")
