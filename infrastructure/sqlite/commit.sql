-- Committing a batch. Each statement runs once for each row of the section that it is named after,
-- in this order. `database/writes.py` describes the sections.

-- name: prepare.draws.template
INSERT INTO reins_meters (name, ceiling, per, timezone, warn_at, template, period_ends_at)
SELECT :meter, ceiling, per, timezone, warn_at, name, CASE WHEN per IS NOT NULL THEN 0 END
FROM reins_meters WHERE NOT EXISTS (SELECT 1 FROM reins_meters WHERE name = :meter)
    AND name > 'template:' AND name <= 'template:' || :meter
    AND name = substr('template:' || :meter, 1, length(name))
ORDER BY name DESC LIMIT 1

-- name: prepare.new_periods
UPDATE reins_meters SET spent = 0, ceiling = ceiling - topped_up, topped_up = 0, period_ends_at = :period_ends_at
WHERE name IN (SELECT value FROM json_each(:drawn_meters))
    AND period_ends_at <= :now AND per = :per AND timezone = :timezone

-- name: object.streams
SELECT 'stream', :id
WHERE :version <> (SELECT coalesce(max(originator_version), 0) FROM reins_events WHERE originator_id = :id)
    OR (SELECT until > :now AND holder IS NOT :turn FROM reins_stream_turns WHERE stream_id = :id)

-- name: object.keys
SELECT 'key', :key FROM reins_workflow_dispatch_keys WHERE idempotency_key = :key

-- name: object.open_queues
SELECT 'queue', queue FROM reins_queue_pauses WHERE queue = :queue

-- name: object.draws
SELECT CASE WHEN m.period_ends_at <= :now THEN 'period' ELSE 'meter' END, :meter
FROM (SELECT 1) LEFT JOIN reins_meters m ON m.name = :meter
WHERE m.period_ends_at <= :now OR coalesce(:ceiling, m.ceiling) < :must_fit
    + coalesce(m.spent + m.reserved + m.held, 0)
    + (SELECT coalesce(sum(count), 0) FROM reins_permits WHERE meter = :meter AND expires_at > :now)

-- name: object.premises
SELECT 'premise', name FROM reins_meters WHERE name = :meter
    AND (spent NOT BETWEEN :least AND :most OR ceiling IS NOT :ceiling OR period_ends_at IS NOT :period_ends_at)

-- name: object.holders
SELECT 'session', :id FROM (SELECT 1) LEFT JOIN reins_sessions s ON s.id = :id
WHERE :run_id IS NOT s.run_id OR :models IS NOT NULL AND (
    :models <> s.models OR s.is_stopped OR EXISTS (SELECT 1 FROM reins_inbox WHERE stream_id = :id)
)

-- name: object.mail
SELECT 'session', :id FROM reins_mailbox WHERE token = :token AND session_id = :id
UNION ALL
SELECT 'session', :id FROM reins_receipts WHERE session_id = :id AND token = :token

-- name: object.first_runs
SELECT 'session', :id FROM reins_reserved_runs WHERE session_id = :id AND until > :now AND run_id <> :run_id

-- name: object.freed_sessions
SELECT 'session', :id FROM reins_mailbox INDEXED BY reins_mailbox_in_order
WHERE :must_be_empty AND session_id = :id AND unread_by IS NULL LIMIT 1 OFFSET :taken

-- name: take_turn
INSERT INTO reins_stream_turns VALUES (:id, :turn, :turn_until)
ON CONFLICT (stream_id) DO UPDATE SET holder = :turn, until = :turn_until WHERE until <= :now

-- name: apply.events
INSERT INTO reins_events (originator_id, originator_version, topic, state) VALUES (?, ?, ?, ?)

-- name: apply.snapshots
INSERT OR REPLACE INTO reins_stream_snapshots VALUES (?, ?, ?, ?)

-- name: apply.ended_turns
DELETE FROM reins_stream_turns WHERE stream_id = :id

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
INSERT OR REPLACE INTO reins_work VALUES (:id, :since, :due_at, :priority, :slot, :lane, :seat, :width, :meter, :amount)

-- name: apply.mail.put
INSERT INTO reins_mailbox (session_id, token, name, given_to, body) VALUES (:id, :token, :name, :given_to, :body)

-- name: apply.mail.tell
INSERT OR IGNORE INTO reins_work (stream_id, since, priority, slot, lane, seat)
SELECT run_id, :now, priority, :slot, '', seat FROM reins_sessions WHERE id = :id AND :run_id IS NOT NULL

-- name: apply.first_runs
DELETE FROM reins_reserved_runs WHERE session_id = :id

-- name: apply.taken_mail
DELETE FROM reins_mailbox WHERE token = :token AND session_id = :id

-- name: apply.receipts
INSERT INTO reins_receipts VALUES (:run_id, :token, :session_id, :given_to, :after_visit, :closed_by)
ON CONFLICT DO UPDATE SET given_to = coalesce(:given_to, given_to),
    after_visit = coalesce(:after_visit, after_visit), closed_by = coalesce(:closed_by, closed_by)

-- name: apply.sessions.put
INSERT OR REPLACE INTO reins_sessions VALUES (:id, :run_id, :terms, :is_stopped, :models, :priority, :seat)

-- name: apply.sessions.give_back
UPDATE reins_mailbox SET unread_by = NULL WHERE unread_by = :run_id

-- name: apply.freed_sessions.delete
DELETE FROM reins_sessions WHERE id = :id

-- name: apply.freed_sessions.mark
UPDATE reins_mailbox SET unread_by = :run_id WHERE session_id = :id AND unread_by IS NULL

-- name: apply.mail_waits
INSERT OR IGNORE INTO reins_work (stream_id, since, priority, slot, lane, seat)
SELECT run_id, :now, priority, :slot, '', seat FROM reins_sessions WHERE id = :id AND :needed <= (
    SELECT count(*) FROM json_each(:names) wanted WHERE EXISTS (
        SELECT 1 FROM reins_mailbox INDEXED BY reins_mailbox_by_name
        WHERE session_id = :id AND name = wanted.value AND unread_by IS NULL
    )
)

-- name: apply.watches.running
INSERT OR IGNORE INTO reins_watches
SELECT id, :watcher_id, :priority, :seat FROM reins_runs
WHERE id = :run_id AND status NOT IN ('completed', 'failed', 'cancelled')

-- name: apply.watches.over
INSERT OR IGNORE INTO reins_work (stream_id, since, priority, slot, lane, seat)
SELECT :watcher_id, :now, :priority, :slot, '', :seat
WHERE NOT EXISTS (SELECT 1 FROM reins_watches WHERE run_id = :run_id AND watcher_id = :watcher_id)

-- name: apply.ended_runs.tell
INSERT OR IGNORE INTO reins_work (stream_id, since, priority, slot, lane, seat)
SELECT watcher_id, :now, priority, :slot, '', seat FROM reins_watches WHERE run_id = :id

-- name: apply.ended_runs.forget
DELETE FROM reins_watches WHERE run_id = :id

-- name: apply.cancellations
INSERT OR IGNORE INTO reins_work (stream_id, since, priority, slot, lane, seat)
WITH RECURSIVE tree AS (
    SELECT id, status FROM reins_runs INDEXED BY reins_runs_by_parent
    WHERE parent_id = :parent_id AND id BETWEEN :low AND :high
    UNION ALL
    SELECT r.id, r.status FROM tree JOIN reins_runs r ON r.parent_id = tree.id
)
SELECT id, 0, :priority, :slot, '', :seat FROM tree
WHERE status NOT IN ('completed', 'failed', 'cancelled')

-- name: apply.ceilings
INSERT INTO reins_meters (name, ceiling, per, timezone, period_ends_at, warn_at)
VALUES (:meter, :ceiling, :per, :timezone, :period_ends_at, :warn_at)
ON CONFLICT (name) DO UPDATE SET per = :per, timezone = :timezone, warn_at = :warn_at, template = NULL,
    period_ends_at = CASE WHEN per = :per AND timezone = :timezone
        THEN max(period_ends_at, :period_ends_at) ELSE :period_ends_at END,
    ceiling = :ceiling + CASE WHEN period_ends_at <= :now THEN 0 ELSE topped_up END,
    topped_up = CASE WHEN period_ends_at <= :now THEN 0 ELSE topped_up END,
    spent = CASE WHEN period_ends_at <= :now THEN 0 ELSE spent END

-- name: apply.draws
INSERT INTO reins_meters (name, spent, reserved, held) VALUES (:meter, :spent, :reserved, :held)
ON CONFLICT (name) DO UPDATE
SET spent = spent + :spent, reserved = reserved + :reserved, held = held + :held

-- name: apply.templates
UPDATE reins_meters SET per = :per, timezone = :timezone, warn_at = :warn_at, template = :meter,
    period_ends_at = CASE WHEN per = :per AND timezone = :timezone
        THEN max(period_ends_at, :period_ends_at) ELSE :period_ends_at END,
    ceiling = :ceiling + CASE WHEN period_ends_at <= :now THEN 0 ELSE topped_up END,
    topped_up = CASE WHEN period_ends_at <= :now THEN 0 ELSE topped_up END,
    spent = CASE WHEN period_ends_at <= :now THEN 0 ELSE spent END
WHERE name >= :prefix AND substr(name, 1, length(:prefix)) = :prefix
    AND (ceiling IS NULL OR length(template) <= length(:meter))

-- name: apply.continued_runs
DELETE FROM reins_stopped_runs WHERE run_id = :run_id

-- name: apply.stopped_runs.put
INSERT OR REPLACE INTO reins_stopped_runs VALUES (:run_id, :meter)

-- name: apply.top_ups.raise
UPDATE reins_meters SET ceiling = ceiling + :cost_units, topped_up = topped_up + :cost_units WHERE name = :meter

-- name: apply.top_ups.tell
INSERT OR IGNORE INTO reins_work (stream_id, since, priority, slot, lane, seat)
SELECT run_id, :now, 0, :slot, '', :seat FROM reins_stopped_runs WHERE meter IN (:meter, '')

-- name: apply.stopped_runs.overtaken
INSERT OR IGNORE INTO reins_work (stream_id, since, priority, slot, lane)
SELECT :run_id, :now, 0, :slot, '' FROM reins_meters
WHERE name = :meter AND topped_up > 0 AND ceiling > :allowed AND coalesce(period_ends_at > :now, true)

-- name: apply.ended_waits
DELETE FROM reins_waiting_holds WHERE run_id = :run_id AND number = :number AND meter = :meter

-- name: apply.waiting_holds
INSERT OR REPLACE INTO reins_waiting_holds
VALUES (:run_id, :number, :meter, :asked_at, :token, :amount, :own, :has_spent, :waits_for, :kept_free)

-- name: apply.ended_waits.wake
UPDATE reins_waitlists SET due_at = min(coalesce(due_at, :now), :now), looker = NULL WHERE meter = :meter

-- name: apply.top_ups.wake
UPDATE reins_waitlists SET due_at = min(coalesce(due_at, :now), :now), looker = NULL WHERE meter = :meter

-- name: apply.templates.wake
UPDATE reins_waitlists SET due_at = min(coalesce(due_at, :now), :now), looker = NULL
WHERE meter >= :prefix AND substr(meter, 1, length(:prefix)) = :prefix

-- name: apply.ceilings.wake
UPDATE reins_waitlists SET due_at = min(coalesce(due_at, :now), :now), looker = NULL WHERE meter = :meter

-- name: apply.draws.wake
UPDATE reins_waitlists SET due_at = min(coalesce(due_at, :now), :now), looker = NULL
WHERE meter = :meter AND ((:spent, :reserved, :held) <> (0, 0, 0) OR :must_fit > 0)

-- name: apply.wakes
INSERT INTO reins_waitlists (meter, due_at) VALUES (:meter, :now + :delay)
ON CONFLICT (meter) DO UPDATE SET due_at = min(coalesce(due_at, excluded.due_at), excluded.due_at), looker = NULL

-- name: apply.permits.expire
DELETE FROM reins_permits WHERE meter = :meter AND expires_at <= :now

-- name: apply.permits.open
INSERT INTO reins_permits SELECT :meter, :expires_at, 0
WHERE NOT EXISTS (SELECT 1 FROM reins_permits WHERE meter = :meter AND expires_at = :expires_at)

-- name: apply.permits.add
-- Release 0.1 may have left several rows with one end.
UPDATE reins_permits SET count = count + :count
WHERE rowid = (SELECT rowid FROM reins_permits WHERE meter = :meter AND expires_at = :expires_at)

-- name: apply.paused_queues
INSERT OR IGNORE INTO reins_queue_pauses VALUES (:queue)

-- name: apply.resumed_queues
DELETE FROM reins_queue_pauses WHERE queue = :queue

-- name: apply.discarded.close
-- Until the last of these statements, 2 marks the attempts that this commit closes.
UPDATE reins_emitters SET is_closed = 2 WHERE rowid IN (
    SELECT e.rowid FROM json_each(:attempts) a CROSS JOIN reins_emitters e
    ON e.run_id = :id AND e.visit = json_extract(a.value, '$[0]') AND e.task = json_extract(a.value, '$[1]')
    WHERE e.token <= json_extract(a.value, '$[2]') AND NOT e.is_closed
)

-- name: apply.discarded.reset
INSERT INTO reins_chunks
SELECT :id, row_number() OVER (ORDER BY token) + (SELECT max(position) FROM reins_chunks WHERE run_id = :id),
    min(first), visit, task, token, step, NULL
FROM reins_chunks
WHERE run_id = :id AND position > (SELECT min(since) FROM reins_emitters WHERE run_id = :id AND is_closed = 2)
    AND token IN (SELECT token FROM reins_emitters WHERE run_id = :id AND is_closed = 2)
GROUP BY token

-- name: apply.discarded.delete
DELETE FROM reins_chunks
WHERE run_id = :id AND position > (SELECT min(since) FROM reins_emitters WHERE run_id = :id AND is_closed = 2)
    AND token IN (SELECT token FROM reins_emitters WHERE run_id = :id AND is_closed = 2) AND body IS NOT NULL

-- name: apply.discarded.done
UPDATE reins_emitters SET is_closed = 1 WHERE run_id = :id AND is_closed = 2
