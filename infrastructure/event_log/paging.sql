-- Reading the log a page at a time. The same on both databases.

-- name: sizes
SELECT notification_id, length(state), topic FROM reins_events
WHERE notification_id > :after ORDER BY notification_id LIMIT :limit

-- name: page
-- The name is null for the streams that are not runs.
SELECT CAST(e.originator_id AS text), e.originator_version, e.topic, e.state, e.notification_id,
    (SELECT r.name FROM reins_runs r WHERE r.id = e.originator_id)
FROM reins_events e
WHERE e.notification_id > :after AND e.notification_id <= :up_to ORDER BY e.notification_id

-- name: stream_events
-- A large body is left out, to be fetched by itself.
SELECT CAST(originator_id AS text), originator_version, topic,
    CASE WHEN length(state) <= 16384 THEN state END, notification_id
FROM reins_events WHERE originator_id = :id AND originator_version > :after
    AND (CAST(:topic AS text) = '' OR topic = :topic)
ORDER BY originator_version LIMIT :limit
