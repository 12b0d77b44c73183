-- A scratch SQLite file, in which what spans many streams is added up and compared.

-- name: create
PRAGMA journal_mode = OFF;
CREATE TABLE tallies (
    measure, since, workflow, step, tenant, label, replayed, stored,
    PRIMARY KEY (measure, since, workflow, step, tenant, label)
) WITHOUT ROWID;
CREATE TABLE shares (meter, minute, spent, reserved, held, PRIMARY KEY (meter, minute)) WITHOUT ROWID;
CREATE TABLE ceilings (
    meter PRIMARY KEY, position, ceiling, per, timezone, period_ends_at, counts_from, may_count_from,
    warn_at, template
);
CREATE TABLE top_ups (meter, at, amount);
CREATE INDEX top_ups_by_meter ON top_ups (meter);
CREATE TABLE meters (
    meter PRIMARY KEY, ceiling, per, timezone, period_ends_at, spent, reserved, held, warn_at, template, topped_up
);
CREATE TABLE runs (id PRIMARY KEY, parent_id, has_ended, unwarned_since);
CREATE INDEX runs_by_parent ON runs (parent_id) WHERE parent_id IS NOT NULL;
CREATE TABLE waits (run_id, watcher_id, is_watched);
CREATE TABLE cancellations (parent_id, low, high, slot, at);

-- name: add.tallies
INSERT INTO tallies VALUES (?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET replayed = replayed + excluded.replayed, stored = stored + excluded.stored

-- name: add.shares
INSERT INTO shares VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
SET spent = spent + excluded.spent, reserved = reserved + excluded.reserved, held = held + excluded.held

-- name: add.ceilings
-- A purged run can be imported again, and then the later word holds.
INSERT INTO ceilings
VALUES (
    :meter, :position, :ceiling, :per, :timezone, :period_ends_at, :counts_from, :may_count_from,
    :warn_at, :template
)
ON CONFLICT DO UPDATE SET position = :position, ceiling = :ceiling WHERE position < :position

-- name: add.meters
INSERT INTO meters VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)

-- name: add.top_ups
INSERT INTO top_ups VALUES (?, ?, ?)

-- name: used_and_never_set
-- A name that follows a template has a row from its first draw.
SELECT meter FROM meters UNION SELECT meter FROM top_ups
UNION SELECT meter FROM shares WHERE spent OR reserved OR held
EXCEPT SELECT meter FROM ceilings

-- name: add.runs
INSERT INTO runs VALUES (?, ?, ?, ?)

-- name: add.waits
INSERT INTO waits VALUES (?, ?, ?)

-- name: add.cancellations
INSERT INTO cancellations VALUES (:parent_id, :low, :high, :slot, :at)

-- name: wrong_tallies
SELECT * FROM tallies WHERE replayed <> stored

-- name: meters
SELECT meter, c.ceiling, c.per, c.timezone, c.period_ends_at, c.warn_at, c.template,
    (SELECT coalesce(sum(amount), 0) FROM top_ups t WHERE t.meter = c.meter AND at >= counts_from) AS topped_up,
    (SELECT coalesce(sum(amount), 0) FROM top_ups t WHERE t.meter = c.meter AND at >= may_count_from) AS most_topped_up,
    m.warn_at AS stored_warn_at, m.template AS stored_template, coalesce(m.topped_up, 0) AS stored_topped_up,
    coalesce(sum(d.spent) FILTER (WHERE minute >= coalesce(counts_from, 0)), 0) AS spent,
    coalesce(sum(d.spent) FILTER (WHERE minute >= coalesce(may_count_from, 0)), 0) AS most_spent,
    coalesce(sum(d.reserved), 0) AS reserved, coalesce(sum(d.held), 0) AS held,
    m.ceiling AS stored_ceiling, m.per AS stored_per, m.timezone AS stored_timezone,
    m.period_ends_at AS stored_period_ends_at, coalesce(m.spent, 0) AS stored_spent,
    coalesce(m.reserved, 0) AS stored_reserved, coalesce(m.held, 0) AS stored_held
FROM (SELECT meter FROM shares UNION SELECT meter FROM ceilings UNION SELECT meter FROM meters)
LEFT JOIN shares d USING (meter) LEFT JOIN ceilings c USING (meter) LEFT JOIN meters m USING (meter)
GROUP BY meter

-- name: lost_watches
-- A watch is no use on a run that has ended already.
SELECT run_id, watcher_id FROM waits LEFT JOIN runs ON id = run_id WHERE NOT is_watched OR has_ended

-- name: lost_cancellations
-- Cancelling an unfinished run reaches those beneath it, so the search stops there.
WITH RECURSIVE tree AS (
    SELECT r.*, c.slot, c.at FROM cancellations c
    JOIN runs r ON r.parent_id = c.parent_id AND r.id BETWEEN c.low AND c.high
    UNION ALL
    SELECT r.*, slot, at FROM tree JOIN runs r ON r.parent_id = tree.id WHERE tree.has_ended
)
SELECT DISTINCT id, slot FROM tree WHERE NOT has_ended AND unwarned_since <= at
