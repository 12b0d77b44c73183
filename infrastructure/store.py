"""One database, with everything that reads and writes it."""

from collections.abc import Callable, Sequence

from ..domain.commands.settings import Setting
from ..domain.model import Event
from .commit.budget_warnings import Warnings
from .commit.same_process import SameProcess
from .commit.writer import Writer
from .database import platforms, urls
from .database.base import Database
from .database.keys import Key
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
        self.warnings = Warnings(self)
        self.same_process = SameProcess()

    def through(self, connection: object) -> LogReader:
        """As a user's open transaction sees it."""
        log = LogReader(UserConnection(self.database, connection))
        log.runs.crowded = self.runs.crowded
        return log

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


def open_database(url: str, keys: Sequence[Key], *, may_create: bool) -> Database:
    platforms.require_posix()
    dialect, rest = urls.read(url)
    if dialect == "sqlite":
        from .sqlite.connecting import read_url
        from .sqlite.database import SQLiteDatabase

        path, options = read_url(rest, url)
        return SQLiteDatabase(path, keys, options, may_create=may_create)
    from .postgres.database import PostgresDatabase

    return PostgresDatabase(f"postgresql://{rest}", keys, may_create=may_create)
