-- Committing a batch. Each statement runs once for each row of the section that it is named after,
-- in this order. `database/writes.py` describes the sections.

-- name: prepare.new_periods
UPDATE reins_meters SET spent = 0, period_ends_at = :period_ends_at
WHERE name = :meter AND period_ends_at <= :now

-- name: object.streams
SELECT 'stream', :id
WHERE :version <> (SELECT coalesce(max(originator_version), 0) FROM reins_events WHERE originator_id = :id)
    OR (SELECT until > :now AND holder IS NOT :turn FROM reins_turns WHERE stream_id = :id)

-- name: object.keys
SELECT 'key', :key FROM reins_workflow_dispatch_keys WHERE idempotency_key = :key

-- name: object.open_queues
SELECT 'queue', queue FROM reins_paused_queues WHERE queue = :queue

-- name: object.draws
SELECT CASE WHEN m.period_ends_at <= :now THEN 'period' ELSE 'meter' END, :meter
FROM (SELECT 1) LEFT JOIN reins_meters m ON m.name = :meter
WHERE m.period_ends_at <= :now OR coalesce(:ceiling, m.ceiling) < :must_fit
    + coalesce(m.spent + m.reserved + m.held, 0)
    + (SELECT coalesce(sum(count), 0) FROM reins_permits WHERE meter = :meter AND expires_at > :now)

-- name: take_turn
INSERT INTO reins_turns VALUES (:id, :turn, :turn_until)
ON CONFLICT (stream_id) DO UPDATE SET holder = :turn, until = :turn_until WHERE until <= :now

-- name: apply.events
INSERT INTO reins_events (originator_id, originator_version, topic, state) VALUES (?, ?, ?, ?)

-- name: apply.snapshots
INSERT OR REPLACE INTO reins_snapshots VALUES (?, ?, ?, ?)

-- name: apply.ended_turns
DELETE FROM reins_turns WHERE stream_id = :id

-- name: apply.keys
INSERT INTO reins_workflow_dispatch_keys VALUES (:key, :run_id)

-- name: apply.absorbed
DELETE FROM reins_inbox WHERE number = :number

-- name: apply.new_runs
INSERT INTO reins_runs VALUES (
    :id, :created_at, :updated_at, :transitions, :cost_units, :parent_id, :name, :version,
    :definition_hash, :idempotency_key, :tags, :status, :step, :error_type, :tenant
)

-- name: apply.tags
INSERT INTO reins_run_tags VALUES (:tag, :value, :run_id)

-- name: apply.changed_runs
UPDATE reins_runs SET updated_at = :updated_at, transitions = :transitions, cost_units = :cost_units,
    status = :status, step = :step, error_type = :error_type
WHERE id = :id

-- name: apply.done_work
DELETE FROM reins_work WHERE stream_id = :id AND slot = :slot

-- name: apply.work
INSERT OR REPLACE INTO reins_work VALUES (:id, :since, :due_at, :priority, :slot, :lane)

-- name: apply.watches.running
INSERT OR IGNORE INTO reins_watches
SELECT id, :watcher_id FROM reins_runs
WHERE id = :run_id AND status NOT IN ('completed', 'failed', 'cancelled')

-- name: apply.watches.over
INSERT OR IGNORE INTO reins_work
SELECT :watcher_id, :now, NULL, 0, :slot, ''
WHERE NOT EXISTS (SELECT 1 FROM reins_watches WHERE run_id = :run_id AND watcher_id = :watcher_id)

-- name: apply.ended_runs.tell
INSERT OR IGNORE INTO reins_work
SELECT watcher_id, :now, NULL, 0, :slot, '' FROM reins_watches WHERE run_id = :id

-- name: apply.ended_runs.forget
DELETE FROM reins_watches WHERE run_id = :id

-- name: apply.cancellations
INSERT OR IGNORE INTO reins_work
WITH RECURSIVE tree AS (
    SELECT id, status FROM reins_runs INDEXED BY reins_runs_by_parent
    WHERE parent_id = :parent_id AND id BETWEEN :low AND :high
    UNION ALL
    SELECT r.id, r.status FROM tree JOIN reins_runs r ON r.parent_id = tree.id
)
SELECT id, :now, NULL, 1, :slot, '' FROM tree
WHERE status NOT IN ('completed', 'failed', 'cancelled')

-- name: apply.ceilings
INSERT INTO reins_meters (name, ceiling, per, timezone, period_ends_at)
VALUES (:meter, :ceiling, :per, :timezone, :period_ends_at)
ON CONFLICT (name) DO UPDATE SET ceiling = :ceiling, per = :per, timezone = :timezone,
    period_ends_at = :period_ends_at, spent = CASE WHEN period_ends_at <= :now THEN 0 ELSE spent END

-- name: apply.draws
INSERT INTO reins_meters (name, spent, reserved, held) VALUES (:meter, :spent, :reserved, :held)
ON CONFLICT (name) DO UPDATE
SET spent = spent + :spent, reserved = reserved + :reserved, held = held + :held

-- name: apply.permits.expire
DELETE FROM reins_permits WHERE meter = :meter AND expires_at <= :now

-- name: apply.permits.add
INSERT INTO reins_permits VALUES (:meter, :expires_at, :count)

-- name: apply.paused_queues
INSERT OR IGNORE INTO reins_paused_queues VALUES (:queue)

-- name: apply.resumed_queues
DELETE FROM reins_paused_queues WHERE queue = :queue
