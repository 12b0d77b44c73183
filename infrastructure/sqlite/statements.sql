-- name: has_format
SELECT EXISTS (SELECT 1 FROM sqlite_master WHERE name = 'reins_format')

-- name: encoding
PRAGMA encoding

-- name: load
SELECT a.key, s.originator_version, s.topic, s.state
FROM json_each(:after) a CROSS JOIN reins_stream_snapshots s ON s.originator_id = a.key AND a.value = 0
UNION ALL
SELECT a.key, e.originator_version, e.topic, e.state
FROM json_each(:after) a
LEFT JOIN reins_stream_snapshots s ON s.originator_id = a.key AND a.value = 0
CROSS JOIN reins_events e
    ON e.originator_id = a.key AND e.originator_version > coalesce(s.originator_version, a.value)
UNION ALL
SELECT a.key, -1, 'inbox', NULL FROM json_each(:after) a
WHERE EXISTS (SELECT 1 FROM reins_inbox WHERE stream_id = a.key)

-- name: load_few
SELECT a.key, s.originator_version, s.topic, CASE WHEN length(s.state) <= :most_bytes THEN s.state END
FROM json_each(:after) a CROSS JOIN reins_stream_snapshots s ON s.originator_id = a.key AND a.value = 0
UNION ALL
SELECT a.key, e.originator_version, e.topic, CASE WHEN length(e.state) <= :most_bytes THEN e.state END
FROM json_each(:after) a
LEFT JOIN reins_stream_snapshots s ON s.originator_id = a.key AND a.value = 0
CROSS JOIN reins_events e
    ON e.originator_id = a.key AND e.originator_version > coalesce(s.originator_version, a.value)
LIMIT :most_rows

-- name: load_sizes
SELECT a.key, count(e.topic), coalesce(max(length(s.state)), 0) + coalesce(sum(length(e.state)), 0)
FROM json_each(:after) a
LEFT JOIN reins_stream_snapshots s ON s.originator_id = a.key AND a.value = 0
LEFT JOIN reins_events e
    ON e.originator_id = a.key AND e.originator_version > coalesce(s.originator_version, a.value)
GROUP BY a.key

-- name: files
PRAGMA database_list

-- name: take_write_lock
PRAGMA incremental_vacuum(1)

-- name: post
INSERT INTO reins_inbox (stream_id, letter, idempotency_key, priority, seat, format)
SELECT :id, :body, :key, :priority, :seat, 2
WHERE NOT EXISTS (SELECT 1 FROM reins_workflow_dispatch_keys WHERE idempotency_key = :key)
RETURNING number

-- name: reseal_command
UPDATE reins_inbox SET letter = :body WHERE stream_id = :id AND number = :number RETURNING 1

-- name: oldest_commands
SELECT stream_id, number, letter FROM json_each(:ids) a CROSS JOIN reins_inbox
    ON number = (SELECT min(number) FROM reins_inbox WHERE stream_id = a.value)

-- name: inbox_sizes
SELECT a.value, (SELECT coalesce(sum(length(letter)), 0) FROM reins_inbox WHERE stream_id = a.value)
FROM json_each(:ids) a

-- name: last_position
SELECT max(notification_id) FROM reins_events

-- name: news
SELECT (SELECT max(notification_id) FROM reins_events), (SELECT max(number) FROM reins_inbox),
    (SELECT max(number) FROM reins_mailbox)

-- name: runs_by_keys
SELECT idempotency_key, run_id FROM reins_workflow_dispatch_keys
WHERE idempotency_key IN (SELECT value FROM json_each(:keys))

-- name: session
SELECT s.run_id, s.terms, s.is_stopped, s.models, s.priority, s.seat, coalesce(
    (SELECT given_to FROM reins_mailbox WHERE token = :token AND session_id = :id),
    (SELECT coalesce(given_to, run_id) FROM reins_receipts WHERE session_id = :id AND token = :token)
),
EXISTS (SELECT 1 FROM reins_inbox WHERE stream_id = :id),
EXISTS (
    SELECT 1 FROM reins_mailbox INDEXED BY reins_mailbox_by_name
    WHERE session_id = :id AND name = :name AND unread_by IS NULL
), r.run_id, coalesce(r.until, 0)
FROM (SELECT 1) LEFT JOIN reins_sessions s ON s.id = :id LEFT JOIN reins_reserved_runs r ON r.session_id = :id

-- name: reserve_run
INSERT INTO reins_reserved_runs VALUES (:id, :run_id, :until) ON CONFLICT DO UPDATE
SET run_id = iif(until < :lapsed_at, :run_id, run_id), until = iif(until < :lapsed_at, :until, until)
RETURNING run_id

-- name: oldest_mail
SELECT token, body FROM reins_mailbox INDEXED BY reins_mailbox_in_order
WHERE session_id = :id AND unread_by IS NULL ORDER BY number LIMIT :most

-- name: oldest_mail_by_name
SELECT m.number, CASE WHEN length(m.body) <= :most_bytes THEN m.body END, EXISTS (
    SELECT 1 FROM reins_mailbox INDEXED BY reins_mailbox_in_order
    WHERE session_id = :id AND number > m.number AND unread_by IS NULL
) FROM json_each(:after) wanted CROSS JOIN reins_mailbox m ON m.number = (
    SELECT number FROM reins_mailbox INDEXED BY reins_mailbox_by_name
    WHERE session_id = :id AND name = wanted.key AND number > wanted.value AND unread_by IS NULL
    ORDER BY number LIMIT 1
)

-- name: receipt
SELECT place, p.run_id, (SELECT status FROM reins_runs WHERE id = p.run_id),
    (SELECT max(originator_version) FROM reins_events WHERE originator_id = p.run_id),
    after_visit, closed_by, topic, state
FROM (
    SELECT 'history' AS place, run_id, after_visit, closed_by FROM reins_receipts
    WHERE session_id = :id AND token = :token
    UNION ALL
    SELECT 'history', run_id, after_visit, closed_by FROM reins_receipts WHERE run_id = :id AND token = :token
    UNION ALL
    SELECT 'mailbox', coalesce(unread_by, (SELECT run_id FROM reins_sessions WHERE id = :id)), NULL, NULL
    FROM reins_mailbox WHERE token = :token AND session_id = :id
    UNION ALL
    SELECT 'inbox', NULL, NULL, NULL WHERE EXISTS (SELECT 1 FROM reins_inbox WHERE stream_id = :id)
    UNION ALL
    SELECT 'run', id, NULL, NULL FROM reins_runs WHERE id = :id
) p LEFT JOIN reins_events ON originator_id = p.run_id AND originator_version = closed_by

-- name: chunks
-- A page for each cursor. The second column is the size of the page up to the end of that row.
SELECT a.key, sum(coalesce(length(c.body), 0)) OVER (PARTITION BY a.key ORDER BY c.position),
    c.position, c.first, c.visit, c.task, c.token, c.step, c.body
FROM json_each(:cursors) a CROSS JOIN reins_chunks c ON c.rowid IN (
    SELECT id FROM (
        SELECT id, sum(size) OVER (ORDER BY position) - size AS earlier FROM (
            SELECT rowid AS id, position, coalesce(length(body), 0) AS size FROM reins_chunks
            WHERE run_id = json_extract(a.value, '$[0]') AND position > json_extract(a.value, '$[1]')
            ORDER BY position LIMIT :rows
        )
    ) WHERE earlier < :bytes
)

-- name: chunk_news
SELECT max(rowid) FROM reins_chunks

-- name: moved_on
SELECT key, version FROM (
    SELECT key, value,
        (SELECT coalesce(max(originator_version), 0) FROM reins_events WHERE originator_id = key) AS version
    FROM json_each(:versions)
) WHERE version <> value

-- name: line_outlines
SELECT m.name, m.reserved + m.held, CAST(coalesce(sum(w.own), 0) AS bigint),
    coalesce(max(w.own + w.amount), 0), m.ceiling, m.spent, m.held, m.period_ends_at <= :now,
    count(w.number), sum(w.number), max(w.asked_at)
FROM reins_meters m
LEFT JOIN reins_waiting_holds w ON w.meter = m.name
WHERE m.name IN (SELECT value FROM json_each(:names)) GROUP BY m.name

-- name: meters
-- A name that has no row yet reads as its template does. Of the templates that begin a name, the
-- last in their order is the longest.
SELECT n.key, m.name, m.ceiling, m.spent, m.reserved, m.held, m.per, m.timezone, m.period_ends_at,
    m.warn_at, m.topped_up, m.template,
    (SELECT CAST(sum(count) AS bigint) FROM reins_permits WHERE meter = n.key AND expires_at > :now),
    (SELECT min(expires_at) FROM reins_permits WHERE meter = n.key AND expires_at > :now),
    (SELECT max(kept_free) FROM reins_waiting_holds WHERE meter = n.key)
FROM json_each(:names) n LEFT JOIN reins_meters m ON m.name = coalesce(
    (SELECT name FROM reins_meters WHERE name = n.key),
    (
        SELECT name FROM reins_meters WHERE name > 'template:' AND name <= 'template:' || n.key
            AND name = substr('template:' || n.key, 1, length(name))
        ORDER BY name DESC LIMIT 1
    )
)
