"""The statements by which a process of release 0.1.0 reads runs and changes anything.

For PostgreSQL, the routines that they call are in the saved database.
"""

import json

MESSAGE = "upgraded this database to format 2.* Upgrade Reins, and restart the process"
NEW_RUN = "01900000-0000-7000-8000-000000000000"


def statements(url, run_id, version):
    """By their purpose. The run has ended, at that version."""
    return (_sqlite if url.startswith("sqlite") else _postgres)(run_id, version)


def _postgres(run_id, version):
    streams = json.dumps({"streams": [{"id": run_id, "version": version}]})
    position = json.dumps({"position": [{"after": 0, "up_to": 1, "corrections": 0}]})
    return {
        "load": f"""SELECT * FROM reins_load(CAST('{{"{run_id}": 0}}' AS jsonb))""",
        "commit": f"CALL reins_commit('{streams}', '', 0, NULL)",
        "step": f"""CALL reins_step(
            '{run_id}', {version}, 'reins:Paused', '', 0, 1, 1, 'paused', 's', NULL, 'q', 0, NULL
        )""",
        "dispatch": f"""CALL reins_dispatch(
            '{NEW_RUN}', NULL, '', 0, 'w', NULL, 'h', 'running', 's', 'slot', 'lane', 0, NULL
        )""",
        "claim": """CALL reins_claim('[{"lane": "", "most": 9}]', 9, 2e9, 3e9, NULL)""",
        "post": f"INSERT INTO reins_inbox (stream_id, letter) SELECT '{run_id}', ''",
        "tally": f"CALL reins_tally('{position}', NULL)",
        "correct": f"CALL reins_correct('{position}', NULL)",
        "repair": f"CALL reins_repair('{streams}', NULL)",
        "purge": f"CALL reins_purge('{streams}', NULL)",
    }


def _sqlite(run_id, version):
    """Each change is a transaction. This is the first statement in it to meet the fence."""
    after = f"""json_each('{{"{run_id}": 0}}') a"""
    return {
        "load": f"""SELECT a.key, s.originator_version, s.topic, s.state
            FROM {after} CROSS JOIN reins_snapshots s ON s.originator_id = a.key AND a.value = 0""",
        "commit": f"""SELECT 'stream', '{run_id}' WHERE {version} <> (
            SELECT coalesce(max(originator_version), 0) FROM reins_events
            WHERE originator_id = '{run_id}'
        ) OR (
            SELECT until > 0 AND holder IS NOT NULL FROM reins_turns WHERE stream_id = '{run_id}'
        )""",
        "claim": "SELECT queue FROM reins_paused_queues",
        "post": f"""INSERT INTO reins_inbox (stream_id, letter, idempotency_key)
            SELECT '{run_id}', '', NULL""",
        "lag": "SELECT coalesce(max(position), 0) FROM reins_tally_position",
        "tally": "INSERT OR IGNORE INTO reins_tally_position VALUES (1, 0, 0)",
        "purge": f"DELETE FROM reins_snapshots WHERE originator_id = '{run_id}'",
    }
