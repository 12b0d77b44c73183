-- The statements that are the same on both databases.

-- name: format
SELECT version FROM reins_format

-- name: key_check
SELECT key_check FROM reins_format

-- name: set_key_check
UPDATE reins_format SET key_check = :wanted WHERE coalesce(key_check, '') = :found RETURNING 1

-- name: streams_in_inbox
SELECT DISTINCT CAST(stream_id AS text) FROM reins_inbox

-- name: events
SELECT originator_version, topic, state FROM reins_events
WHERE originator_id = :id AND originator_version > :after AND originator_version <= :up_to
ORDER BY originator_version LIMIT :limit

-- name: latest_events
SELECT originator_version, topic, state FROM reins_events
WHERE originator_id = :id AND originator_version > :after AND originator_version <= :up_to
ORDER BY originator_version DESC LIMIT :limit

-- name: run_by_key
SELECT CAST(run_id AS text) FROM reins_workflow_dispatch_keys WHERE idempotency_key = :key

-- name: runs_by_ending
SELECT CAST(id AS text) FROM reins_runs WHERE CAST(id AS text) LIKE :pattern ORDER BY id DESC LIMIT 5

-- name: child_ids
SELECT CAST(id AS text) FROM reins_runs WHERE parent_id = :id

-- name: descendants
WITH RECURSIVE tree AS (
    SELECT id, parent_id, status, error_type, 1 AS depth FROM reins_runs WHERE parent_id = :id
    UNION ALL
    SELECT r.id, r.parent_id, r.status, r.error_type, depth + 1
    FROM tree JOIN reins_runs r ON r.parent_id = tree.id
)
SELECT CAST(id AS text), CAST(parent_id AS text), status FROM tree ORDER BY depth, id

-- name: live_workers
SELECT id, abilities FROM reins_workers WHERE expires_at > :now

-- name: paused_queues
SELECT queue FROM reins_queue_pauses

-- name: meters.behind
SELECT n.key, m.name, m.ceiling, m.spent, m.reserved, m.held, m.per, m.timezone, m.period_ends_at,
    NULL, 0, NULL,
    (SELECT CAST(sum(count) AS bigint) FROM reins_permits WHERE meter = n.key AND expires_at > :now),
    (SELECT min(expires_at) FROM reins_permits WHERE meter = n.key AND expires_at > :now), NULL
FROM json_each(:names) n LEFT JOIN reins_meters m ON m.name = n.key

-- name: topped_up_runs
SELECT CAST(run_id AS text) FROM reins_stopped_runs WHERE meter = :meter AND run_id > :after
    AND EXISTS (SELECT 1 FROM reins_work WHERE stream_id = run_id AND slot = :slot)
ORDER BY reins_stopped_runs.run_id LIMIT :limit

-- name: hold_line
SELECT asked_at, CAST(run_id AS text), number, token, amount, own, has_spent, waits_for, kept_free,
    (SELECT spent + reserved + held FROM reins_meters WHERE name = :meter)
FROM reins_waiting_holds w
WHERE meter = :meter AND kept_free > 0 AND (asked_at, run_id, number) > (:asked_at, :run_id, :number)
ORDER BY w.asked_at, w.run_id, w.number LIMIT :limit

-- name: waiting_holds
SELECT asked_at, CAST(run_id AS text), number, token, amount, own, has_spent, waits_for, kept_free
FROM reins_waiting_holds WHERE meter = :meter

-- name: meter_names
SELECT name FROM reins_meters WHERE name > :low AND name < :high AND ceiling IS NOT NULL ORDER BY name

-- name: next_due
SELECT min(due_at) FROM (
    SELECT min(due_at) AS due_at FROM reins_work WHERE due_at IS NOT NULL
    UNION ALL
    SELECT min(due_at) FROM reins_waitlists WHERE due_at IS NOT NULL
) times

-- name: tally_positions
SELECT coalesce(max(position), 0), coalesce(max(corrections), 0),
    (SELECT coalesce(max(notification_id), 0) FROM reins_events)
FROM reins_count_position

-- name: recount_end
SELECT coalesce(max(recount_end), 0) FROM reins_count_position

-- name: trails
SELECT CAST(run_id AS text), trail FROM reins_trails WHERE run_id IN (
    SELECT originator_id FROM reins_events WHERE notification_id > :after AND notification_id <= :up_to
)

-- name: checkpoint
SELECT checkpoint FROM reins_emitters
WHERE run_id = :id AND visit = :visit AND task = :task AND checkpoint IS NOT NULL

-- name: chunk_before
SELECT coalesce(
    (SELECT min(since) FROM reins_emitters WHERE run_id = :id AND visit > :visit),
    (SELECT max(position) FROM reins_chunks WHERE run_id = :id), 0
)

-- name: highest_position
-- Only a hint that the log has moved: it waits for no commit, so a lower one may yet appear.
SELECT max(notification_id) FROM reins_events
