-- Claiming work. `claims.py` runs these, as PostgreSQL's `work.sql` runs its own.

-- name: promote
UPDATE reins_work SET due_at = NULL WHERE (stream_id, slot) IN (
    SELECT stream_id, slot FROM reins_work WHERE due_at <= :now ORDER BY due_at LIMIT :most
)

-- name: first_in_lane
SELECT priority, seat FROM reins_work INDEXED BY reins_work_ready
WHERE lane = :lane AND due_at IS NULL AND priority < :below AND coalesce(amount, 0) BETWEEN :least AND :most
ORDER BY priority DESC, seat DESC LIMIT 1

-- name: next_seat
SELECT seat FROM reins_work INDEXED BY reins_work_ready
WHERE lane = :lane AND due_at IS NULL AND priority = :priority AND seat < :seat
    AND coalesce(amount, 0) BETWEEN :least AND :most
ORDER BY seat DESC LIMIT 1

-- name: oldest_of_seat
SELECT since, stream_id, slot, width, meter FROM reins_work INDEXED BY reins_work_ready
WHERE lane = :lane AND due_at IS NULL AND priority = :priority AND seat = :seat
    AND coalesce(amount, 0) BETWEEN :least AND :most
ORDER BY since LIMIT :share

-- name: hide
UPDATE reins_work SET due_at = :until WHERE stream_id = :id AND slot = :slot

-- name: rotation
SELECT seat FROM reins_rotations WHERE owner = :owner AND lane = :lane AND priority = :priority

-- name: rotate
INSERT OR REPLACE INTO reins_rotations VALUES (:owner, :lane, :priority, :seat)

-- name: release
UPDATE reins_work SET due_at = NULL, lane = :lane, seat = coalesce(:seat, seat), since = coalesce(:since, since)
WHERE stream_id = :id AND slot = :slot

-- name: end_look
UPDATE reins_waitlists SET priority = :priority, seat = :seat,
    due_at = CASE WHEN looker = :worker THEN :due_at ELSE due_at END, looker = nullif(looker, :worker)
WHERE meter = :meter

-- name: end_waitlist
DELETE FROM reins_waitlists WHERE meter = :meter AND looker = :worker

-- name: end_rotations
DELETE FROM reins_rotations WHERE owner = :meter

-- name: look_again
UPDATE reins_waitlists SET due_at = min(coalesce(due_at, :at), :at), looker = NULL WHERE meter = :meter

-- name: begin_looks
UPDATE reins_waitlists SET due_at = :until, looker = :worker WHERE meter IN (
    SELECT * FROM (SELECT meter FROM reins_waitlists WHERE due_at <= :now ORDER BY due_at, priority DESC LIMIT :half)
    UNION
    SELECT * FROM (SELECT meter FROM reins_waitlists WHERE due_at <= :now ORDER BY due_at DESC, priority LIMIT :half)
) RETURNING meter

-- name: parked_lanes
WITH RECURSIVE lanes(lane) AS (
    SELECT '~'
    UNION ALL
    SELECT (SELECT min(w.lane) FROM reins_work w WHERE meter = :meter AND w.lane > lanes.lane)
    FROM lanes WHERE lane IS NOT NULL
)
SELECT lane, (SELECT min(amount) FROM reins_work w WHERE meter = :meter AND w.lane = lanes.lane),
    (SELECT max(amount) FROM reins_work w WHERE meter = :meter AND w.lane = lanes.lane)
FROM lanes WHERE lane > '~'

-- name: released_lanes
SELECT meter, lane, max(priority), CASE WHEN min(seat) = max(seat) THEN min(seat) ELSE -1 END,
    min(amount), max(amount), count(*), sum(amount)
FROM reins_work INDEXED BY reins_work_gated WHERE meter = :meter AND lane < '~' AND due_at IS NULL GROUP BY lane

-- name: next_ready_lane
SELECT lane, priority, seat FROM reins_work INDEXED BY reins_work_ready
WHERE due_at IS NULL AND lane > :after AND lane < '~' ORDER BY lane, priority DESC, seat DESC LIMIT 1

-- name: outlook
SELECT (SELECT min(due_at) FROM reins_work WHERE due_at IS NOT NULL),
    (SELECT min(due_at) FROM reins_waitlists WHERE due_at IS NOT NULL),
    EXISTS (SELECT 1 FROM reins_waitlists WHERE looker IS NOT NULL),
    EXISTS (SELECT 1 FROM reins_work INDEXED BY reins_work_ready WHERE lane = '' AND due_at IS NULL),
    (SELECT json_group_array(queue) FROM reins_queue_pauses)

-- name: contested
SELECT meter, priority, seat FROM reins_waitlists WHERE seat IS NOT NULL ORDER BY seat LIMIT 64

-- name: note_worker
INSERT OR REPLACE INTO reins_workers VALUES (:worker, :abilities, :until)

-- name: forget_workers
DELETE FROM reins_workers WHERE expires_at <= :now
