"""The server can stop a statement for what it is, and then sending it again does not help."""

from ...domain.errors import DatabaseError, DatabaseUnavailableError


class CutShortError(DatabaseUnavailableError):
    """The statement timed out, or its session was ended. That may pass, or happen every time."""


class WriteKeptOutError(DatabaseUnavailableError):
    """A small write is cut short while others are taken. A row of its own may be locked."""


class WriteTooLargeError(DatabaseError):
    """A large write is cut short each time, while others are taken."""
