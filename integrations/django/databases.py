"""One database of the project, followed as test runners make, empty and drop its test database."""

import atexit
import os
import secrets
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from django.apps import apps
from django.core import mail
from django.db import connections, transaction
from django.db.backends.base.base import NO_DB_ALIAS, BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate

from ... import Reins
from . import urls


class ProjectDatabase:
    def __init__(self, alias: str) -> None:
        self._alias = alias
        self._is_sqlite = urls.vendor_of(alias) == "sqlite"
        self._app: Reins | None = None
        if self._is_sqlite:
            _test_on_a_file(connections[alias])

    def url(self) -> str:
        """A test runner changes the settings in place, as a rule after the app was made."""
        # pytest-django puts this in the way of a test that has not asked for the database.
        connect = BaseDatabaseWrapper.ensure_connection
        if self._app and connect.__module__.startswith("pytest_django"):
            connect()
        url_of = urls.sqlite_url if self._is_sqlite else urls.postgresql_url
        return url_of(self._alias, connections.settings[self._alias])

    def serve(self, app: Reins) -> None:
        """Signals hold their receivers weakly, so these last as long as the app does."""
        self._app = app
        connection_created.connect(self._let_go)
        post_migrate.connect(self._reset_for_tests)

    def _let_go(self, connection: Any, **_: object) -> None:
        """Django connects to no database to drop or clone one, which must not be in use."""
        if self._app and connection.alias == NO_DB_ALIAS and _is_testing():
            self._app.close()

    def _reset_for_tests(self, sender: object, using: str, **details: object) -> None:
        """`migrate` sends this for each of Django's apps. So does `flush`, but with no plan."""
        if not (self._app and using == self._alias and _is_testing()):
            return
        first = next(config for config in apps.get_app_configs() if config.models_module)
        if sender is not first or (connection := connections[using]).in_atomic_block:
            return
        self._app.close()
        if "plan" in details:
            self._app.find_run("-")  # The tables are made now, and not in a test's transaction.
            return
        with transaction.atomic(using), connection.cursor() as cursor:
            for table in connection.introspection.table_names(cursor):
                if table.startswith("reins_") and table != "reins_format":
                    cursor.execute(f"DELETE FROM {connection.ops.quote_name(table)}")


def _is_testing() -> bool:
    """Every test runner sets up an outbox."""
    return hasattr(mail, "outbox")


def _test_on_a_file(connection: Any) -> None:
    """By default the test database is in memory, where a worker's connections cannot share it."""
    entry = connection.settings_dict
    if entry["TEST"]["NAME"]:
        return
    entry["TEST"]["NAME"] = name = _temporary_name()
    is_made = str(entry["NAME"]).startswith("file:memorydb_") and connection.connection
    if is_made and not connection.in_atomic_block:
        with closing(sqlite3.connect(name)) as file:
            connection.connection.backup(file)
        entry["NAME"] = name
        connection.close()


def _temporary_name() -> str:
    """A test runner may add to it, for each of its processes."""
    path, maker = Path(tempfile.gettempdir(), f"reins-test-{secrets.token_hex(8)}"), os.getpid()

    @atexit.register
    def remove() -> None:
        for file in path.parent.glob(f"{path.name}*") if os.getpid() == maker else ():
            file.unlink(missing_ok=True)

    return f"{path}.sqlite3"
