-- What maintenance reads. The same on both databases.
-- Where events are read in bulk, a large body is left out, to be fetched by itself.
-- A statement named `x.behind` stands in for `x` while an older format is read as it is.

-- name: all_events
SELECT CAST(originator_id AS text), originator_version, topic,
    CASE WHEN length(state) <= 16384 THEN state END, notification_id
FROM reins_events e ORDER BY e.originator_id, e.originator_version

-- name: events_of_several
SELECT CAST(originator_id AS text), originator_version, topic,
    CASE WHEN length(state) <= 16384 THEN state END, notification_id
FROM reins_events e WHERE originator_id IN ({ids}) ORDER BY e.originator_id, e.originator_version LIMIT :limit

-- name: event_count
SELECT count(*) FROM reins_events

-- name: snapshot
SELECT originator_version, topic, state FROM reins_stream_snapshots WHERE originator_id = :id

-- name: stored.runs
-- Each of these gives the stream's id, and then the columns that `checks/rows.py` lists.
SELECT CAST(id AS text), CAST(id AS text), created_at, updated_at, transitions, cost_units,
    CAST(parent_id AS text), name, version, definition_hash, idempotency_key, tags, status, step, error_type,
    tenant
FROM reins_runs r ORDER BY r.id

-- name: stored.runs.behind
SELECT CAST(id AS text), CAST(id AS text), created_at, updated_at, transitions, cost_units,
    CAST(parent_id AS text), name, version, definition_hash, idempotency_key, tags, status, step, error_type,
    NULL
FROM reins_runs r ORDER BY r.id

-- name: stored.keys
SELECT CAST(run_id AS text), idempotency_key, CAST(run_id AS text)
FROM reins_workflow_dispatch_keys k ORDER BY k.run_id

-- name: stored.tags
SELECT CAST(run_id AS text), tag, value, CAST(run_id AS text) FROM reins_run_tags t ORDER BY t.run_id

-- name: stored.work
SELECT CAST(stream_id AS text), CAST(stream_id AS text), slot, lane, priority, due_at
FROM reins_work w ORDER BY w.stream_id

-- name: stored.watches
SELECT CAST(watcher_id AS text), CAST(run_id AS text), CAST(watcher_id AS text)
FROM reins_watches w ORDER BY w.watcher_id

-- name: stored.waiting_holds
SELECT CAST(run_id AS text), CAST(run_id AS text), number, meter, asked_at, token, amount, own,
    has_spent, waits_for, kept_free
FROM reins_waiting_holds w ORDER BY w.run_id

-- name: stored.waiting_holds.behind
SELECT NULL WHERE false

-- name: stored.snapshots
SELECT CAST(originator_id AS text), CAST(originator_id AS text), originator_version
FROM reins_stream_snapshots s ORDER BY s.originator_id

-- name: stored.trails
SELECT CAST(run_id AS text), CAST(run_id AS text), version, started_workflows, state_bytes,
    max_transitions, max_cost_units, max_started_workflows, max_state_bytes,
    max_tree_cost_units, max_tree_workflows, trail
FROM reins_trails t ORDER BY t.run_id

-- name: stored.charges
SELECT CAST(run_id AS text), CAST(run_id AS text), quarter, part, account, first_at, last_at, marks, body
FROM reins_charges c ORDER BY c.run_id

-- name: stored.charges.behind
SELECT 1 WHERE false

-- name: stored.tombstones
SELECT CAST(id AS text), CAST(id AS text), lowest, highest FROM reins_tombstones t ORDER BY t.id

-- name: stored.tombstones.behind
SELECT 1 WHERE false

-- name: usage
SELECT account, quarter, step, kind, labels, measure, amount, charges FROM reins_usage

-- name: terms
SELECT digest, body FROM reins_terms

-- name: accounts
SELECT facet, name, account FROM reins_accounts

-- name: stored.stopped_runs
SELECT CAST(run_id AS text), CAST(run_id AS text), meter FROM reins_stopped_runs s ORDER BY s.run_id

-- name: stored.stopped_runs.behind
SELECT 1 WHERE false

-- name: stored.sessions
SELECT CAST(run_id AS text), CAST(id AS text), CAST(run_id AS text), terms, is_stopped, models, priority, seat
FROM reins_sessions s ORDER BY s.run_id

-- name: stored.sessions.behind
SELECT 1 WHERE 1 = 0

-- name: stored.receipts
SELECT CAST(run_id AS text), CAST(run_id AS text), token, CAST(session_id AS text), CAST(given_to AS text),
    after_visit, closed_by
FROM reins_receipts r ORDER BY r.run_id

-- name: stored.receipts.behind
SELECT 1 WHERE 1 = 0

-- name: mailbox
SELECT CAST(session_id AS text), body FROM reins_mailbox

-- name: mailbox.behind
SELECT 1 WHERE 1 = 0

-- name: mail_names
SELECT DISTINCT name FROM reins_mailbox WHERE session_id = :id AND unread_by IS NULL

-- name: inbox
SELECT CAST(stream_id AS text), number FROM reins_inbox i ORDER BY i.stream_id

-- name: tallies
SELECT measure, since, workflow, step, tenant, label, amount FROM reins_tallies

-- name: meters
SELECT name, ceiling, per, timezone, period_ends_at, spent, reserved, held, warn_at, template, topped_up
FROM reins_meters

-- name: meters.behind
SELECT name, ceiling, per, timezone, period_ends_at, spent, reserved, held, NULL, NULL, 0 FROM reins_meters

-- name: permits
SELECT meter, CAST(sum(count) AS bigint) FROM reins_permits WHERE expires_at > :now GROUP BY meter

-- name: parked_meters
SELECT DISTINCT meter FROM reins_work WHERE meter IS NOT NULL

-- name: lost_waitlists
SELECT DISTINCT meter FROM reins_work w
WHERE meter IS NOT NULL AND lane > '~' AND NOT EXISTS (SELECT 1 FROM reins_waitlists l WHERE l.meter = w.meter)

-- name: lost_waitlists.behind
SELECT lane FROM reins_work LIMIT 0

-- name: worker_leases
SELECT id, expires_at FROM reins_workers

-- name: tree
WITH RECURSIVE tree AS (
    SELECT id, parent_id, name, status, updated_at FROM reins_runs WHERE id = :id
    UNION ALL
    SELECT r.id, r.parent_id, r.name, r.status, r.updated_at FROM tree JOIN reins_runs r ON r.parent_id = tree.id
)
SELECT CAST(id AS text), CAST(parent_id AS text), name, status, updated_at FROM tree

-- name: costs_beneath
WITH RECURSIVE tree AS (
    SELECT id, parent_id, cost_units FROM reins_runs WHERE parent_id = :id
    UNION ALL
    SELECT r.id, r.parent_id, r.cost_units FROM tree JOIN reins_runs r ON r.parent_id = tree.id
)
SELECT CAST(id AS text), CAST(parent_id AS text), cost_units FROM tree

-- name: unfinished
SELECT 1 FROM reins_runs WHERE id = :id AND status NOT IN ('completed', 'failed', 'cancelled')

-- name: unfinished_ancestors
WITH RECURSIVE line AS (
    SELECT id, parent_id, status FROM reins_runs WHERE id = :id
    UNION ALL
    SELECT r.id, r.parent_id, r.status FROM line JOIN reins_runs r ON r.id = line.parent_id
)
SELECT CAST(id AS text) FROM line WHERE status NOT IN ('completed', 'failed', 'cancelled')

-- name: remains
-- What can be known of a run without reading its events.
SELECT idempotency_key, tags, updated_at,
    (SELECT coalesce(max(originator_version), 0) FROM reins_events WHERE originator_id = :id),
    (SELECT count(*) FROM reins_events WHERE originator_id = :id)
FROM reins_runs WHERE id = :id

-- name: key_of
SELECT idempotency_key FROM reins_workflow_dispatch_keys WHERE run_id = :id

-- name: tag_values
SELECT value FROM reins_run_tags WHERE tag = :tag AND run_id = :id

-- name: watched_by
SELECT CAST(run_id AS text) FROM reins_watches WHERE watcher_id = :id

-- name: ended_runs
-- Each with whether it is a root, and whether it has children. Unfinished runs are never read.
SELECT CAST(id AS text), CAST(parent_id AS text), name, status, updated_at,
    (SELECT 1 FROM reins_runs p WHERE p.id = r.parent_id) IS NULL,
    (SELECT 1 FROM reins_runs c WHERE c.parent_id = r.id LIMIT 1) IS NOT NULL
FROM (
    SELECT * FROM (
        SELECT id, parent_id, name, status, updated_at FROM reins_runs
        WHERE status = 'completed' AND id > :after AND id < :below ORDER BY id LIMIT :limit
    ) completed
    UNION ALL
    SELECT * FROM (
        SELECT id, parent_id, name, status, updated_at FROM reins_runs
        WHERE status = 'failed' AND id > :after AND id < :below ORDER BY id LIMIT :limit
    ) failed
    UNION ALL
    SELECT * FROM (
        SELECT id, parent_id, name, status, updated_at FROM reins_runs
        WHERE status = 'cancelled' AND id > :after AND id < :below ORDER BY id LIMIT :limit
    ) cancelled
    ORDER BY id LIMIT :limit
) r ORDER BY r.id

-- name: session_holders
SELECT CAST(run_id AS text) FROM reins_sessions WHERE run_id >= :low AND run_id <= :high

-- name: tagged
SELECT CAST(run_id AS text) FROM reins_run_tags WHERE tag = :tag AND value = :value

-- name: tombstone_naming_tree
SELECT 1 FROM reins_tombstones WHERE highest = :key LIMIT 1

-- name: tombstones_to_merge
-- The merged ones that have room, and then the others, oldest first.
SELECT CAST(originator_id AS text), length(state) FROM (SELECT DISTINCT id FROM reins_tombstones) t
JOIN reins_events ON originator_id = t.id AND originator_version = 1
WHERE topic <> :merged OR length(state) < :full ORDER BY topic <> :merged, notification_id

-- name: schedules
SELECT CAST(stream_id AS text) FROM reins_work WHERE slot = :slot

-- name: idle_limits
-- There are as many of these as there have been tenants.
SELECT meter FROM reins_permits WHERE expires_at <= :now
UNION SELECT name FROM reins_meters
WHERE name > 'tenant_' AND name < 'tenant`' AND ceiling IS NULL AND spent = 0 AND reserved = 0 AND held = 0

-- name: unheard_endings
-- The unfinished runs that have yet to be told that a run which they wait for has ended.
SELECT slot, CAST(stream_id AS text) FROM reins_work w JOIN reins_runs r ON r.id = w.stream_id
WHERE slot LIKE :prefix AND status NOT IN ('completed', 'failed', 'cancelled')

-- name: idle_watches
SELECT CAST(run_id AS text), CAST(watcher_id AS text) FROM reins_watches w
JOIN reins_runs r ON r.id = w.watcher_id WHERE status IN ('completed', 'failed', 'cancelled')

-- name: chunks.strays
SELECT 'reins_chunks', CAST(run_id AS text) FROM (SELECT DISTINCT run_id FROM reins_chunks) c
WHERE NOT EXISTS (SELECT 1 FROM reins_events WHERE originator_id = c.run_id)
UNION ALL
SELECT 'reins_emitters', CAST(run_id AS text) FROM (SELECT DISTINCT run_id FROM reins_emitters) e
WHERE NOT EXISTS (SELECT 1 FROM reins_events WHERE originator_id = e.run_id)

-- name: chunks.bodies
SELECT CAST(run_id AS text), position, first, CASE WHEN length(body) <= 16384 THEN body END
FROM reins_chunks WHERE body IS NOT NULL

-- name: chunks.body
SELECT body FROM reins_chunks WHERE run_id = :id AND position = :position

-- name: chunks.checkpoints
SELECT CAST(run_id AS text), visit, task, CASE WHEN length(checkpoint) <= 16384 THEN checkpoint END
FROM reins_emitters WHERE checkpoint IS NOT NULL
