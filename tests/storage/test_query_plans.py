"""PostgreSQL keeps a routine's plans until the next ANALYZE, however much its tables grow."""

import json
from contextlib import closing

from support.databases import make_tables
from support.sql import connect

CROWD = 300
ID = "ffffffff-ffff-7fff-bfff-ffffffffffff"
TABLES = (
    *("chunks", "emitters", "events", "inbox", "mailbox", "meters", "receipts", "reserved_runs"),
    *("runs", "sessions", "stopped_runs", "stream_snapshots", "stream_turns", "waiting_holds"),
    *("watches", "work"),
)
COLUMNS = """
SELECT string_agg(CASE CAST(CAST(atttypid AS regtype) AS text)
    WHEN 'uuid' THEN 'CAST(md5(CAST(n AS text)) AS uuid)' WHEN 'text' THEN 'concat(n)'
    WHEN 'bytea' THEN $$''$$ WHEN 'boolean' THEN 'false'
    WHEN 'timestamp with time zone' THEN 'now()' ELSE 'n' END, ', ' ORDER BY attnum)
FROM pg_attribute WHERE attrelid = CAST(%s AS regclass) AND attnum > 0
"""
ROWS_READ = "SELECT relname, seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables"

ROW = {
    **dict.fromkeys(("id", "run_id", "parent_id", "low", "high"), ID),
    **dict.fromkeys(("slot", "meter", "token", "terms", "status"), "mail"),
    **dict.fromkeys(("number", "needed", "priority", "seat", "is_stopped", "allowed"), 1),
    **dict.fromkeys(("spent", "reserved", "held", "least", "most", "taken"), 0),
    "names": '["say"]',
    "models": "[]",
    "attempts": "[[1, 1, 1]]",
}
SECTIONS = (
    *("absorbed", "cancellations", "changed_runs", "continued_runs", "discarded", "done_work"),
    *("draws", "ended_runs", "ended_turns", "ended_waits", "first_runs", "freed_sessions"),
    *("mail_waits", "premises", "sessions", "stopped_runs", "taken_mail"),
)


def use_the_routines(connection):
    def call(text, argument):
        return connection.execute(f"SELECT {text}", [json.dumps(argument)]).fetchone()[0]

    connection.execute(
        f"INSERT INTO reins_work VALUES ('{ID}', 0, NULL, 0, 'mail', '~', 0, 1, 'meter', 1)"
    )
    release = {"meter": "meter", "parked": "~", "lane": "lane", "number": 1, "low": 0, "high": 1}
    wanted = {"lanes": ["lane"], "slots": 1, "releases": [release], "looks": [{}]}
    tasks, *_ = call("reins_take(%s, 0, 1)", wanted)
    assert [task[0] for task in tasks] == [ID]
    batch = {section: [ROW] for section in SECTIONS} | {"holders": [{"id": ID, "models": "[]"}]}
    assert call("(reins_apply_batch(%s, '', 0)).objections", batch) == []
    call("reins_next_mail(%s)", tasks)
    call("reins_append_writes(%s, '')", [{"id": ID, "visit": 1, "task": 1, "token": 1}])
    call("count(*) FROM reins_load_streams(%s)", {ID: 0})
    call(f"count(*) FROM reins_receipt('{ID}', %s)", "token")


def add_rows(connection, first, last):
    for table in TABLES:
        (values,) = connection.execute(COLUMNS, [f"reins_{table}"]).fetchone()
        connection.execute(
            f"INSERT INTO reins_{table} OVERRIDING SYSTEM VALUE "
            f"SELECT {values} FROM generate_series({first}, {last}) n"
        )


def test_plans_made_while_idle_do_not_read_all_of_a_burst(postgres_url):
    make_tables(postgres_url)
    with closing(connect(postgres_url)) as connection, connection.transaction(force_rollback=True):
        add_rows(connection, 1, 3)
        connection.execute(f"ANALYZE {', '.join(f'reins_{table}' for table in TABLES)}")
        use_the_routines(connection)
        add_rows(connection, 4, CROWD)

        before = dict(connection.execute(ROWS_READ))
        use_the_routines(connection)
        read = {table: rows - before[table] for table, rows in connection.execute(ROWS_READ)}

    assert read["reins_work"] > 0
    assert {table: rows for table, rows in read.items() if rows > CROWD / 10} == {}
