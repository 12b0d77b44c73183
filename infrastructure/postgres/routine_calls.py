"""Calling our routines through libpq itself. A cursor would add a tenth to a step's cost."""

import re
from functools import cache
from typing import Any

import psycopg
from psycopg import generators, pq
from psycopg.adapt import PyFormat, Transformer

_PARAMETER = re.compile(r"(?<!:):(\w+)")


def is_routine(text: str) -> bool:
    """Only these are prepared. Another statement's plan could outlive its table's small size."""
    return text.startswith("CALL ") or "FROM reins_load_streams(" in text


class RoutineCall:
    """One statement on one connection. With no name, as behind a pooler, it is not prepared."""

    def __init__(self, connection: psycopg.Connection[Any], text: str, name: bytes | None) -> None:
        self._connection = connection
        self._transformer = Transformer(connection)
        self._names = names = list(dict.fromkeys(_PARAMETER.findall(text)))
        self._text = _PARAMETER.sub(lambda found: f"${names.index(found[1]) + 1}", text).encode()
        self._name = name
        if name:
            connection.pgconn.send_prepare(name, self._text)
            self._result()

    def __call__(self, parameters: dict[str, object]) -> list[Any]:
        transformer, server = self._transformer, self._connection.pgconn
        values = [*map(parameters.__getitem__, self._names)]
        dumped = transformer.dump_sequence(values, _formats(*map(type, values)))
        if self._name:
            server.send_query_prepared(self._name, dumped, transformer.formats, pq.Format.BINARY)
        else:
            server.send_query_params(
                self._text, dumped, None, transformer.formats, pq.Format.BINARY
            )
        transformer.set_pgresult(result := self._result())
        rows = transformer.load_rows(0, result.ntuples, tuple)
        result.clear()
        return rows

    def _result(self) -> pq.abc.PGresult:
        exchange = generators.execute(self._connection.pgconn)
        results: list[pq.abc.PGresult] = self._connection.wait(exchange)
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
        return results[-1]


@cache
def _formats(*types: type) -> list[PyFormat]:
    return [PyFormat.BINARY if each is bytes else PyFormat.TEXT for each in types]
