-- name: replace
-- It waits for no row, so it is part of no deadlock.
WITH found AS (
    SELECT t.ctid AS place, r.new
    FROM unnest(CAST(:keys AS jsonb[]), CAST(:olds AS bytea[]), CAST(:news AS bytea[])) r(key, old, new),
        jsonb_populate_record(CAST(NULL AS {table}), r.key) k,
        LATERAL (SELECT ctid FROM {table} t WHERE {has_key} AND t.{column} = r.old FOR UPDATE SKIP LOCKED) t
), replaced AS (
    UPDATE {table} t SET {column} = found.new FROM found
    WHERE t.ctid = ANY (ARRAY(SELECT place FROM found)) AND t.ctid = found.place RETURNING 1
)
SELECT count(*) FROM replaced

-- name: open_writers
-- A commit may still be waiting for the log's lock, and have touched no table yet.
SELECT virtualtransaction FROM pg_locks
WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database()) AND (
    mode = 'RowExclusiveLock' AND relation = ANY (CAST(CAST(:tables AS text[]) AS regclass[]))
    OR locktype = 'advisory' AND classid IN (1919248750, CAST('reins_events' AS regclass))
)
