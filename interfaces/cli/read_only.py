"""Running a user's code for a command that promises to write nothing."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...application.reins import Reins, runtime_of, twin_of
from .loading import load_app


@contextmanager
def load_for_reading(target: str, url: str | None) -> Iterator[Reins]:
    """A twin of the app, on its database. The app itself, which the code uses, gets a decoy.

    A module may set a schedule as it is imported, and a handler may dispatch a run.
    """
    with (
        tempfile.TemporaryDirectory(prefix="reins-") as folder,
        load_app(target, f"sqlite:///{Path(folder) / 'decoy.db'}") as app,
    ):
        runtime = runtime_of(app)
        store = runtime.open(url or runtime.url, may_create=False)
        store.database.keeps_format = True
        with twin_of(app, store) as twin:
            yield twin
