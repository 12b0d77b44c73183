import pytest

from reins import Reins

from .specimens import Specimens, assert_tables_match_the_log


@pytest.fixture
def specimens(app):
    return Specimens(app)


@pytest.fixture
def other(request, url, tmp_path):
    """An app on the other kind of store than `app`."""
    if url.startswith("postgres"):
        other_url = f"sqlite:///{tmp_path / 'other.db'}"
    else:
        other_url = request.getfixturevalue("postgres_url")
    with Reins(other_url) as other:
        yield other
        assert_tables_match_the_log(other)


@pytest.fixture
def empty(sqlite_url):
    """For what does not depend on the kind of store."""
    with Reins(sqlite_url) as app:
        yield app


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """A finished run of each kind, and a fork of one. Tests must not change these."""
    with Reins(f"sqlite:///{tmp_path_factory.mktemp('exported') / 'reins.db'}") as app:
        specimens = Specimens(app)
        ids = {"steps": specimens.finished("steps", idempotency_key="k", tags={"team": "a"})}
        ids["code"] = specimens.finished("code")
        ids["saga"] = specimens.undone()
        ids["fork"] = app.fork(ids["steps"], 8, {"note": 1})
        return {kind: app.export(run_id) for kind, run_id in ids.items()}
