-- A table in a publication, as change capture makes them, refuses updates and deletes unless it has
-- a primary key. No column is added, so a subscriber's copies of these tables still fit.
ALTER TABLE reins_format ADD PRIMARY KEY (version);

-- Starts that expire together become one row. Until the key exists, the whole row stands in for it.
ALTER TABLE reins_permits REPLICA IDENTITY FULL;
WITH merged AS (
    DELETE FROM reins_permits WHERE (meter, expires_at) IN (
        SELECT meter, expires_at FROM reins_permits GROUP BY meter, expires_at HAVING count(*) > 1
    ) RETURNING *
)
INSERT INTO reins_permits SELECT meter, expires_at, sum(count) FROM merged GROUP BY meter, expires_at;
ALTER TABLE reins_permits ADD PRIMARY KEY (meter, expires_at), REPLICA IDENTITY DEFAULT;
DROP INDEX reins_permits_by_meter;

-- The routines that commit take other arguments now. A process of the first release that calls one
-- fails, connects again, and is told that the format is newer than it knows.
DROP ROUTINE IF EXISTS reins_commit, reins_apply, reins_step, reins_dispatch;

-- Whose each run is. A run with no tenant has no entry in the index.
ALTER TABLE reins_runs ADD COLUMN tenant text COLLATE "C";
CREATE INDEX reins_runs_by_tenant ON reins_runs (tenant, id) WHERE tenant IS NOT NULL;
