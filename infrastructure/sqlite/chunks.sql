-- The statements of `postgres/chunks.sql`, which explains them. Closing an attempt is in `commit.sql`.

-- name: run_exists
SELECT 1 FROM reins_events WHERE originator_id = :id AND originator_version = :token

-- name: enrol
INSERT INTO reins_emitters (run_id, visit, task, token, since)
SELECT :id, :visit, :task, :token, coalesce(max(position), 0) FROM reins_chunks WHERE run_id = :id
ON CONFLICT DO UPDATE SET token = :token, since = excluded.since, writes = 0, is_closed = 0
WHERE token < :token

-- name: topics_since
SELECT DISTINCT topic FROM reins_events WHERE originator_id = :id AND originator_version > :token

-- name: accept
UPDATE reins_emitters SET writes = :number, checkpoint = coalesce(:checkpoint, checkpoint)
WHERE run_id = :id AND visit = :visit AND task = :task
    AND token = :token AND writes = :number - 1 AND NOT is_closed

-- name: has_landed
SELECT 1 FROM reins_emitters WHERE run_id = :id AND visit = :visit AND task = :task
    AND token = :token AND writes >= :number AND NOT is_closed

-- name: append
INSERT INTO reins_chunks
SELECT :id, last + :count, last + 1, :visit, :task, :token, :step, :body
FROM (SELECT coalesce(max(position), 0) AS last FROM reins_chunks WHERE run_id = :id)
