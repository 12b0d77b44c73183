-- The locks that a commit holds through its flush. `locking.py` chooses them.
-- Each key includes the log's table, so schemas do not share locks.

-- Whoever has this is the only writer.
CREATE OR REPLACE FUNCTION reins_lock_log() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(1919248750, 'reins_events'::regclass::oid::int)
$$;


-- Commits that run side by side can become visible out of the order of their positions. So each
-- also holds a marker, which says that its positions are above the last one that it can see.
-- The statement `last_position` waits for the markers that are below the position that it gives.
CREATE OR REPLACE FUNCTION reins_lock(subjects int[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    log int := 'reins_events'::regclass::oid::int;
    subject int;
    ignored text;
BEGIN
    IF subjects IS NULL THEN
        ignored := reins_lock_log();
        RETURN;
    END IF;
    ignored := pg_advisory_xact_lock_shared(1919248750, log);
    FOREACH subject IN ARRAY subjects LOOP
        ignored := pg_advisory_xact_lock(log, subject);
    END LOOP;
    PERFORM pg_advisory_xact_lock_shared(log::bigint << 32 | (coalesce(max(notification_id), 0) & 4294967295))
    FROM reins_events;
END $$;


-- An encrypted write passes its bodies through this: see `guarded` in `rekeying.py`. Either
-- it sees that its key is retired, or `reins rekey` sees its lock and waits for it.
CREATE OR REPLACE FUNCTION reins_sealed(bodies anyelement, fingerprint text) RETURNS anyelement
LANGUAGE plpgsql AS $$
DECLARE
    ignored text := pg_advisory_xact_lock_shared(1919248750, 'reins_format'::regclass::oid::int);
BEGIN
    IF EXISTS (SELECT FROM reins_format WHERE strpos(key_check, 'retired:' || fingerprint) > 0) THEN
        RAISE 'the encryption key has been retired' USING ERRCODE = 'RN001';
    END IF;
    RETURN bodies;
END $$;
