"""A sandbox on each database, the command line, and a database with runs of every kind."""

import pytest

from reins.interfaces.cli import main

from .menagerie import populate


@pytest.fixture
def sandbox(sandbox):
    """Its clock starts just after an hour has begun, so that a test stays inside that hour."""
    sandbox.jump(3600 - sandbox.now().timestamp() % 3600 + 1)
    return sandbox


@pytest.fixture
def runs(app, sandbox):
    return populate(app, sandbox)


@pytest.fixture
def command(url, capsys):
    """Gives the exit code, the standard output and the standard error."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main(["--db", url, *arguments])
        return ending.value.code, *capsys.readouterr()

    return run
