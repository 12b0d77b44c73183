-- name: has_format
SELECT EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'reins_format')

-- name: encoding
PRAGMA encoding

-- name: load
SELECT a.key, s.originator_version, s.topic, s.state
FROM json_each(:after) a CROSS JOIN reins_snapshots s ON s.originator_id = a.key AND a.value = 0
UNION ALL
SELECT a.key, e.originator_version, e.topic, e.state
FROM json_each(:after) a
LEFT JOIN reins_snapshots s ON s.originator_id = a.key AND a.value = 0
CROSS JOIN reins_events e
    ON e.originator_id = a.key AND e.originator_version > coalesce(s.originator_version, a.value)
UNION ALL
SELECT DISTINCT a.key, -1, 'inbox', NULL FROM json_each(:after) a CROSS JOIN reins_inbox ON stream_id = a.key

-- name: load_few
SELECT a.key, s.originator_version, s.topic, CASE WHEN length(s.state) <= :most_bytes THEN s.state END
FROM json_each(:after) a CROSS JOIN reins_snapshots s ON s.originator_id = a.key AND a.value = 0
UNION ALL
SELECT a.key, e.originator_version, e.topic, CASE WHEN length(e.state) <= :most_bytes THEN e.state END
FROM json_each(:after) a
LEFT JOIN reins_snapshots s ON s.originator_id = a.key AND a.value = 0
CROSS JOIN reins_events e
    ON e.originator_id = a.key AND e.originator_version > coalesce(s.originator_version, a.value)
LIMIT :most_rows

-- name: load_sizes
SELECT a.key, count(e.topic), coalesce(max(length(s.state)), 0) + coalesce(sum(length(e.state)), 0)
FROM json_each(:after) a
LEFT JOIN reins_snapshots s ON s.originator_id = a.key AND a.value = 0
LEFT JOIN reins_events e
    ON e.originator_id = a.key AND e.originator_version > coalesce(s.originator_version, a.value)
GROUP BY a.key

-- name: files
PRAGMA database_list

-- name: take_write_lock
PRAGMA incremental_vacuum(1)

-- name: post
INSERT INTO reins_inbox (stream_id, letter, idempotency_key) SELECT :id, :body, :key
WHERE NOT EXISTS (SELECT 1 FROM reins_workflow_dispatch_keys WHERE idempotency_key = :key)
RETURNING number

-- name: oldest_commands
SELECT stream_id, min(number), letter FROM reins_inbox
WHERE stream_id IN (SELECT value FROM json_each(:ids)) GROUP BY stream_id

-- name: last_position
SELECT max(notification_id) FROM reins_events

-- name: news
SELECT (SELECT max(notification_id) FROM reins_events), (SELECT max(number) FROM reins_inbox)

-- name: runs_by_keys
SELECT idempotency_key, run_id FROM reins_workflow_dispatch_keys
WHERE idempotency_key IN (SELECT value FROM json_each(:keys))

-- name: promote
UPDATE reins_work SET due_at = NULL WHERE (stream_id, slot) IN (
    SELECT stream_id, slot FROM reins_work WHERE due_at <= :now ORDER BY due_at LIMIT 1000
)

-- name: candidates
SELECT -priority, since, stream_id, slot FROM reins_work INDEXED BY reins_work_ready
WHERE lane = :lane AND due_at IS NULL ORDER BY priority DESC, since LIMIT :most

-- name: hide
UPDATE reins_work SET due_at = :until WHERE stream_id = :id AND slot = :slot

-- name: ready_lanes
WITH RECURSIVE lanes(lane) AS (
    SELECT min(lane) FROM reins_work WHERE due_at IS NULL
    UNION ALL
    SELECT (SELECT min(w.lane) FROM reins_work w WHERE due_at IS NULL AND w.lane > lanes.lane)
    FROM lanes WHERE lane IS NOT NULL
)
SELECT lane FROM lanes WHERE lane IS NOT NULL

-- name: note_worker
INSERT OR REPLACE INTO reins_workers VALUES (:worker, :abilities, :until)

-- name: forget_workers
DELETE FROM reins_workers WHERE expires_at <= :now
