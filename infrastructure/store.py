"""One database, with everything that reads and writes it."""

from collections.abc import Callable

from ..domain.commands.settings import Setting
from ..domain.errors import ArgumentError
from ..domain.model import Event
from .commit.writer import Writer
from .database.base import Database
from .database.cipher import Cipher
from .database.writes import Write
from .event_log import mapper
from .event_log.reader import LogReader
from .inbox.user_connections import UserConnection
from .projections import settings


class Store(LogReader):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self.database = database
        self.clock = database.clock
        self.writer = Writer(database)

    def through(self, connection: object) -> LogReader:
        """As a user's open transaction sees it."""
        return LogReader(UserConnection(self.database, connection))

    def setting(self, stream_id: str) -> Setting:
        return Setting(stream_id, self.latest(stream_id, Event), self.clock.now())

    def save_setting(self, setting: Setting, write: Write) -> None:
        if setting.new_event:
            write.expect(setting.id, setting.version)
            write.events.append(mapper.to_row(setting.new_event))
            settings.project(write, setting.new_event)

    def change_setting(self, stream_id: str, decide: Callable[[Setting], object]) -> None:
        for write in self.writer.tries():
            decide(setting := self.setting(stream_id))
            self.save_setting(setting, write)


def open_database(url: str, cipher: Cipher, *, may_create: bool) -> Database:
    if isinstance(url, str) and url.startswith("sqlite:///"):
        from .sqlite.database import SQLiteDatabase

        return SQLiteDatabase(url.removeprefix("sqlite:///"), cipher, may_create=may_create)
    if isinstance(url, str) and url.startswith(("postgresql://", "postgres://")):
        from .postgres.database import PostgresDatabase

        return PostgresDatabase(url, cipher, may_create=may_create)
    # The URL is not repeated, since there is no telling where a password might be in it.
    raise ArgumentError(
        "A database URL must look like sqlite:///relative.db, sqlite:////absolute.db "
        "or postgresql://user@host/name."
    )
