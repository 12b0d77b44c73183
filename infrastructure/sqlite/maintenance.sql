-- The routines of `postgres/maintenance.sql`, which explains them. A name is the routines that use the
-- statement, the section for each of whose rows it runs, and what it does. They run in this order.
-- A statement that objects and finds a row undoes the whole routine.

-- name: tally+correct+purge.position.begin
INSERT OR IGNORE INTO reins_count_position (id, position, corrections) VALUES (1, 0, 0)

-- name: tally.position.object
SELECT 1 FROM reins_count_position WHERE position <> :after

-- name: correct+purge.position.object
SELECT 1 FROM reins_count_position WHERE corrections <> :corrections

-- name: repair+purge.streams.object
SELECT 1 WHERE :version <> (
    SELECT coalesce(max(originator_version), 0) FROM reins_events WHERE originator_id = :id
)

-- name: repair.followed.object
SELECT 1 FROM reins_events WHERE originator_id = :id
    AND +notification_id BETWEEN :position + 1 AND (SELECT position FROM reins_count_position)

-- name: tally.position.move
UPDATE reins_count_position SET position = :up_to

-- name: correct+purge.position.count
UPDATE reins_count_position SET corrections = corrections + 1

-- name: tally+correct.tallies.add
INSERT INTO reins_tallies VALUES (:measure, :since, :workflow, :step, :tenant, :label, :amount)
ON CONFLICT DO UPDATE SET amount = amount + :amount

-- name: correct.tallies.tidy
DELETE FROM reins_tallies WHERE amount = 0
    AND (measure, since, workflow, step, tenant, label) = (:measure, :since, :workflow, :step, :tenant, :label)

-- name: repair.stray_charges.delete
DELETE FROM reins_charges WHERE (run_id, quarter, part) = (:run_id, :quarter, :part)

-- name: repair.charges.delete
DELETE FROM reins_charges WHERE (run_id, quarter, part) = (:run_id, :quarter, :part)

-- name: tally+repair+purge.charges.add
INSERT INTO reins_charges VALUES (:run_id, :quarter, :part, :first_at, :last_at, :marks, :account, :body)
ON CONFLICT DO UPDATE SET last_at = :last_at, marks = marks | :marks, body = CAST(body || :body AS BLOB)

-- name: tally+correct.usage.add
INSERT INTO reins_usage VALUES (:account, :quarter, :step, :kind, :labels, :measure, :amount, :charges)
ON CONFLICT DO UPDATE SET amount = amount + :amount, charges = charges + :charges

-- name: correct.usage.tidy
DELETE FROM reins_usage WHERE amount = 0 AND charges = 0
    AND (account, quarter, step, kind, labels, measure) = (:account, :quarter, :step, :kind, :labels, :measure)

-- name: correct.terms.delete
DELETE FROM reins_terms WHERE digest = :digest

-- name: tally+correct.terms.put
INSERT OR IGNORE INTO reins_terms VALUES (:digest, :body)

-- name: correct.stray_accounts.delete
DELETE FROM reins_accounts WHERE (facet, name, account) = (:facet, :name, :account)

-- name: tally+correct.accounts.put
INSERT OR IGNORE INTO reins_accounts VALUES (:facet, :name, :account)

-- name: repair.stray_tombstones.delete
DELETE FROM reins_tombstones WHERE (id, lowest, highest) = (:id, :lowest, :highest)

-- name: tally+repair+purge.tombstones.put
INSERT OR IGNORE INTO reins_tombstones VALUES (:id, :lowest, :highest)

-- name: tally+purge.stray_trails.delete
DELETE FROM reins_trails WHERE run_id = :run_id

-- name: repair.stray_trails.delete
DELETE FROM reins_trails WHERE run_id = :run_id AND version = :version

-- name: tally+repair.trails.put
INSERT OR REPLACE INTO reins_trails
SELECT :run_id, :version, :started_workflows, :state_bytes, :max_transitions, :max_cost_units,
    :max_started_workflows, :max_state_bytes, :max_tree_cost_units, :max_tree_workflows, :trail
WHERE NOT EXISTS (
    SELECT 1 FROM reins_events WHERE originator_id = :run_id AND originator_version = :version + 1
        AND notification_id <= (SELECT position FROM reins_count_position)
)

-- name: correct.ceilings.put
INSERT INTO reins_meters (name, ceiling, per, timezone, period_ends_at, warn_at, template, topped_up)
VALUES (:meter, :ceiling, :per, :timezone, :period_ends_at, :warn_at, :template, :topped_up)
ON CONFLICT DO UPDATE SET ceiling = :ceiling, per = :per, timezone = :timezone,
    warn_at = :warn_at, template = :template, topped_up = :topped_up,
    period_ends_at = :period_ends_at, spent = CASE WHEN :has_lapsed THEN 0 ELSE spent END
WHERE ceiling IS :stored_ceiling AND period_ends_at IS :stored_period_ends_at

-- name: correct+purge.amounts.add
INSERT INTO reins_meters (name, spent, reserved, held) VALUES (:meter, :spent, :reserved, :held)
ON CONFLICT DO UPDATE SET reserved = reserved + :reserved, held = held + :held,
    spent = spent + CASE WHEN period_ends_at > :period_ends_at THEN 0 ELSE :spent END

-- name: correct+purge.amounts.wake
UPDATE reins_waitlists SET due_at = 0, looker = NULL WHERE meter = :meter

-- name: repair.stray_runs.delete
DELETE FROM reins_runs WHERE id = :id

-- name: repair.runs.put
INSERT OR REPLACE INTO reins_runs VALUES (
    :id, :created_at, :updated_at, :transitions, :cost_units, :parent_id, :name, :version,
    :definition_hash, :idempotency_key, :tags, :status, :step, :error_type, :tenant
)

-- name: repair+purge.stray_keys.delete
DELETE FROM reins_workflow_dispatch_keys WHERE idempotency_key = :key AND run_id = :run_id

-- name: repair.keys.put
INSERT OR REPLACE INTO reins_workflow_dispatch_keys VALUES (:key, :run_id)

-- name: repair+purge.stray_tags.delete
DELETE FROM reins_run_tags WHERE tag = :tag AND value = :value AND run_id = :run_id

-- name: tally+repair.tags.put
INSERT OR IGNORE INTO reins_run_tags VALUES (:tag, :value, :run_id)

-- name: repair.stray_work.delete
DELETE FROM reins_work WHERE stream_id = :id AND slot = :slot

-- name: repair.work.put
INSERT OR REPLACE INTO reins_work VALUES (:id, :since, :due_at, :priority, :slot, :lane, :seat, :width, :meter, :amount)

-- name: repair+purge.stray_watches.delete
DELETE FROM reins_watches WHERE run_id = :run_id AND watcher_id = :watcher_id

-- name: repair.stray_waiting_holds.delete
DELETE FROM reins_waiting_holds WHERE run_id = :run_id AND number = :number AND meter = :meter

-- name: repair.waiting_holds.put
INSERT OR REPLACE INTO reins_waiting_holds
VALUES (:run_id, :number, :meter, :asked_at, :token, :amount, :own, :has_spent, :waits_for, :kept_free)

-- name: repair.stray_snapshots.delete
DELETE FROM reins_stream_snapshots WHERE originator_id = :id

-- name: repair.stray_stopped_runs.delete
DELETE FROM reins_stopped_runs WHERE run_id = :run_id

-- name: repair.stopped_runs.put
INSERT OR REPLACE INTO reins_stopped_runs VALUES (:run_id, :meter)

-- name: repair.stray_paused_queues.delete
DELETE FROM reins_queue_pauses WHERE queue = :queue

-- name: repair.paused_queues.put
INSERT OR IGNORE INTO reins_queue_pauses VALUES (:queue)

-- name: repair.stray_sessions.delete
DELETE FROM reins_sessions WHERE id = :id AND run_id = :run_id

-- name: repair.sessions.put
INSERT OR REPLACE INTO reins_sessions VALUES (:id, :run_id, :terms, :is_stopped, :models, :priority, :seat)

-- name: repair.stray_receipts.delete
DELETE FROM reins_receipts WHERE run_id = :run_id AND token = :token

-- name: repair.receipts.put
INSERT OR REPLACE INTO reins_receipts VALUES (:run_id, :token, :session_id, :given_to, :after_visit, :closed_by)

-- name: purge.ended_runs.tell
INSERT OR IGNORE INTO reins_work (stream_id, since, priority, slot, lane, seat)
SELECT watcher_id, :now, priority, :slot, '', seat FROM reins_watches WHERE run_id = :id

-- name: purge.ended_runs.forget
DELETE FROM reins_watches WHERE run_id = :id

-- name: purge.streams.events
DELETE FROM reins_events WHERE originator_id = :id

-- name: purge.streams.snapshots
DELETE FROM reins_stream_snapshots WHERE originator_id = :id

-- name: purge.streams.runs
DELETE FROM reins_runs WHERE id = :id

-- name: purge.streams.charges
DELETE FROM reins_charges WHERE run_id = :id

-- name: purge.streams.tombstones
DELETE FROM reins_tombstones WHERE id = :id

-- name: purge.stray_meters.delete
DELETE FROM reins_meters WHERE name = :meter

-- name: purge.streams.work
DELETE FROM reins_work WHERE stream_id = :id

-- name: purge.streams.waiting_holds
DELETE FROM reins_waiting_holds WHERE run_id = :id

-- name: purge.streams.inbox
DELETE FROM reins_inbox WHERE stream_id = :id

-- name: purge.streams.stopped_runs
DELETE FROM reins_stopped_runs WHERE run_id = :id

-- name: purge.streams.chunks
DELETE FROM reins_chunks WHERE run_id = :id

-- name: purge.streams.emitters
DELETE FROM reins_emitters WHERE run_id = :id

-- name: purge.streams.turns
DELETE FROM reins_stream_turns WHERE stream_id = :id

-- name: purge.streams.receipts
DELETE FROM reins_receipts WHERE run_id = :id

-- name: purge.streams.unread_mail
DELETE FROM reins_mailbox WHERE unread_by = :id

-- name: purge.streams.mail
DELETE FROM reins_mailbox WHERE session_id = (SELECT id FROM reins_sessions WHERE run_id = :id) AND unread_by IS NULL

-- name: purge.streams.sessions
DELETE FROM reins_sessions WHERE run_id = :id

-- name: purge.tombstone.append
INSERT INTO reins_events (originator_id, originator_version, topic, state)
VALUES (:stream_id, :version, :topic, :state)

-- name: tidy.ticks.delete
DELETE FROM reins_events WHERE originator_id = :id AND originator_version < :version

-- name: tidy.idle_limits.permits
DELETE FROM reins_permits WHERE meter = :meter AND expires_at <= :now

-- name: tidy.idle_limits.meters
DELETE FROM reins_meters WHERE name = :meter AND ceiling IS NULL AND spent = 0 AND reserved = 0 AND held = 0
