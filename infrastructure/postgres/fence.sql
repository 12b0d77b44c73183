-- Stops the processes of the first release that are still connected. It is part of the second
-- migration, but only for a database that the first release has used.
--
-- They check the format only when they connect, and a call that waited for the migration's locks
-- goes on in its old body. So their routines stay, under names or arguments that ours do not have,
-- and each meets a view or a default that raises. `reins_renew` is still the same for both
-- releases, so a worker that stops with a connection left gives up its leases.

CREATE FUNCTION reins_refuse() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'A newer release of Reins has upgraded this database to format 2, so this process can no longer use it. Upgrade Reins, and restart the process.';
END $$;

-- Being IMMUTABLE has it called when a statement is planned, even if the table is empty. Any other
-- reader of these views, such as a tool that goes through every table, gets the rows.
CREATE FUNCTION reins_refuse_routines() RETURNS boolean LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF current_query() ~ '^(CALL reins_|SELECT \* FROM reins_load\()' THEN
        PERFORM reins_refuse();
    END IF;
    RETURN true;
END $$;

DO $$
DECLARE
    renamed record;
    granted record;
BEGIN
    FOR renamed IN SELECT * FROM (VALUES
        ('reins_snapshots', 'reins_stream_snapshots'), ('reins_turns', 'reins_stream_turns'),
        ('reins_paused_queues', 'reins_queue_pauses'), ('reins_tally_position', 'reins_count_position')
    ) names (first, now) LOOP
        EXECUTE format(
            'CREATE VIEW %I AS SELECT * FROM %I WHERE reins_refuse_routines() WITH CHECK OPTION',
            renamed.first, renamed.now
        );
        -- Or a role that does not own the tables would be told only that permission is denied.
        FOR granted IN SELECT privilege_type, coalesce(CAST(CAST(nullif(grantee, 0) AS regrole) AS text), 'PUBLIC') AS role
        FROM pg_class, aclexplode(relacl) WHERE oid = CAST(renamed.now AS regclass) LOOP
            EXECUTE format('GRANT %s ON %I TO %s', granted.privilege_type, renamed.first, granted.role);
        END LOOP;
    END LOOP;
END $$;

-- Their lone dispatch and their commands in users' transactions leave these to their defaults.
ALTER TABLE reins_runs ALTER tenant SET DEFAULT reins_refuse();
ALTER TABLE reins_inbox ALTER format SET DEFAULT CAST(reins_refuse() AS smallint);
