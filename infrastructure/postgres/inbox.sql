-- Waking workers for a command in a user's transaction. NOTIFY locks the whole server until that
-- has flushed, so transactions that all notified would commit one at a time. Of those that commit
-- together only the first does, and a worker that takes a command looks again shortly.
CREATE OR REPLACE FUNCTION reins_announce() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF pg_try_advisory_xact_lock(1919248750, TG_RELID::int) THEN
        PERFORM pg_notify('reins_work', '');
    END IF;
    RETURN NULL;
END $$;

DROP TRIGGER IF EXISTS reins_announce ON reins_inbox;
CREATE CONSTRAINT TRIGGER reins_announce AFTER INSERT ON reins_inbox INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION reins_announce();
