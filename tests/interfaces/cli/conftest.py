"""Runs the command line in this process, which is far quicker than starting one."""

import io
import json
import signal
import sys
from dataclasses import dataclass

import pytest
import typer

from reins import Reins
from reins.interfaces.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def text(self):
        assert self.code == 0, self.err
        return self.out

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def rows(self):
        """The lines, less their alignment."""
        return [" ".join(line.split()) for line in self.text.splitlines()]

    def reason(self, code=1):
        assert (self.code, self.err.count("\n")) == (code, 1), self.err
        return self.err


class Stream(io.TextIOWrapper):
    def __init__(self, encoding, is_terminal):
        super().__init__(io.BytesIO(), encoding=encoding, write_through=True)
        self.isatty = lambda: is_terminal

    def written(self):
        return self.buffer.getvalue().decode(self.encoding)


@pytest.fixture(scope="session")
def parser_built_once():
    """Typer reads every command's signature to build it, which takes longer than most commands."""
    build, built = typer.main.get_command, []

    def get_command(commands):
        if not built:
            built.append(build(commands))
        return built[0]

    return get_command


@pytest.fixture
def bare(tmp_path, monkeypatch, parser_built_once):
    """The command, in an empty directory, with no database named."""
    monkeypatch.setattr(typer.main, "get_command", parser_built_once)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "40")
    monkeypatch.setenv("TERM", "xterm")
    for variable in ("NO_COLOR", "FORCE_COLOR"):
        monkeypatch.delenv(variable, raising=False)

    def run(*arguments, stdin=b"", terminal=False, encoding="utf-8"):
        out, err = Stream(encoding, terminal), Stream(encoding, terminal)
        on_sigterm, modules = signal.getsignal(signal.SIGTERM), set(sys.modules)
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [*sys.path])
            patch.setattr(sys, "path_importer_cache", {})
            patch.setattr(sys, "dont_write_bytecode", True)
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
            patch.setattr(sys, "stdout", out)
            patch.setattr(sys, "stderr", err)
            with pytest.raises(SystemExit) as ending:
                main([str(argument) for argument in arguments])
        signal.signal(signal.SIGTERM, on_sigterm)
        for name in sys.modules.keys() - modules:
            if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
                del sys.modules[name]
        return Outcome(ending.value.code, out.written(), err.written())

    return run


@pytest.fixture
def cli(bare, url):
    """The command, on the database of the `app` fixture."""
    return lambda *arguments, **options: bare("--db", url, *arguments, **options)


@pytest.fixture
def local(bare):
    """An app on the database that `bare` finds, for what does not depend on the kind of store."""
    with Reins() as app:
        app.workflow("waits").wait_for_signal("go", "payload").dispatch()
        yield app
