-- Reading the log as a stream, and what a fork needs to know. The same on both databases.

-- name: sizes
SELECT notification_id, length(state) FROM reins_events
WHERE notification_id > :after ORDER BY notification_id LIMIT :limit

-- name: page
-- The name is null for the streams that are not runs.
SELECT CAST(e.originator_id AS text), e.originator_version, e.topic, e.state, e.notification_id,
    (SELECT r.name FROM reins_runs r WHERE r.id = e.originator_id)
FROM reins_events e
WHERE e.notification_id > :after AND e.notification_id <= :up_to ORDER BY e.notification_id

-- name: subtrees
-- For each child of a run: what it and its descendants have spent, and how many those are.
WITH RECURSIVE tree AS (
    SELECT id AS child_id, id, cost_units FROM reins_runs WHERE parent_id = :id
    UNION ALL
    SELECT child_id, r.id, r.cost_units FROM tree JOIN reins_runs r ON r.parent_id = tree.id
)
SELECT CAST(child_id AS text), CAST(sum(cost_units) AS bigint), count(*) - 1
FROM tree GROUP BY child_id
