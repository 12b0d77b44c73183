"""Comparing the ledger's sums and terms, which many streams share, with a replay."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ....domain.values import ids
from ...database import sql
from ...database.writes import Row
from ...ledger import postings
from ...ledger.postings import QUARTER, Book, DamagedLedgerError, Line, Sums
from ..reading import Moment
from .findings import Difference, Finding, unlike

_STATEMENTS = sql.statements(__package__, "books.sql")


class Books:
    def __init__(self, moment: Moment, file: sqlite3.Connection) -> None:
        self._moment = moment
        self._file = file
        file.executescript(_STATEMENTS["create"])

    def add(self, book: Book) -> None:
        self._add_sums(book.sums())
        self._file.executemany(_STATEMENTS["add.terms"], book.terms().items())
        self._file.executemany(_STATEMENTS["add.accounts"], book.facets())

    def take_on_trust(self, blocks: Iterable[Row]) -> None:
        """A damaged stream's stored charges are all that is known of it."""
        sums: Sums = {}
        for block in blocks:
            with suppress(DamagedLedgerError):
                found = postings.unpacked(block["run_id"], block["quarter"], block["body"])
                postings.add_up(sums, block["account"], found)
        self._add_sums(sums)

    def findings(self) -> Iterator[Finding]:
        for table in ("usage", "terms", "accounts"):
            self._file.executemany(_STATEMENTS[f"stored.{table}"], self._moment.rows(table))
        for row in map(dict, self._file.execute(_STATEMENTS["wrong_usage"])):
            yield _wrong_sum(row)
        for digest, body in self._file.execute(_STATEMENTS["wrong_terms"]):
            wrong = Difference("reins_terms", digest, "it is missing, or not as the log has it")
            yield Finding("correct").note(wrong, "terms", {"digest": digest, "body": body})
        for row in map(dict, self._file.execute(_STATEMENTS["wrong_accounts"])):
            fault = "is missing" if row["is_due"] else "does not follow from the log"
            detail = f"the row for the {row['facet']} {row['name']!r} {fault}"
            section = "accounts" if row["is_due"] else "stray_accounts"
            yield Finding("correct").note(
                Difference("reins_accounts", row["account"], detail), section, row
            )

    def _add_sums(self, sums: Sums) -> None:
        rows = ((*line, *figures) for line, figures in sums.items())
        self._file.executemany(_STATEMENTS["add.usage"], rows)


def _wrong_sum(row: Row) -> Finding:
    line = Line(*(row[column] for column in Line._fields))
    since = f"{ids.from_microseconds(line.quarter * QUARTER):%Y-%m-%d %H:%M}"
    subject = " / ".join(filter(None, (line.account, since, *line[2:])))
    stored = {name: row[f"stored_{name}"] for name in ("amount", "charges")}
    lacking = {name: row[name] - figure for name, figure in stored.items()}
    difference = Difference("reins_usage", subject, unlike(stored, row))
    return Finding("correct").note(difference, "usage", line._asdict() | lacking)
