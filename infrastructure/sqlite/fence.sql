-- Stops the processes of the first release that are still connected. It is part of the second
-- migration, but only for a database that the first release has used.
--
-- They check the format only when they connect. But each load, claim, commit, count and purge of
-- theirs uses a table that has been renamed, and meets one of these views instead. Renewing leases
-- does not, so a worker that stops with a connection left gives them up.

-- Only a trigger can RAISE, so a read is given the message as a faulty JSON path. Naming something
-- that does not exist would do it too, but such a view keeps users from renaming their own tables.
CREATE VIEW reins_refusal AS SELECT json_extract('{}',
    'A newer release of Reins has upgraded this database to format 2, so this process can no longer use it. Upgrade Reins, and restart the process'
) AS error;

CREATE VIEW reins_snapshots (originator_id, originator_version, topic, state)
AS SELECT error, error, error, error FROM reins_refusal;
CREATE VIEW reins_turns (stream_id, holder, until) AS SELECT error, error, error FROM reins_refusal;
CREATE VIEW reins_paused_queues (queue) AS SELECT error FROM reins_refusal;
CREATE VIEW reins_tally_position (id, position, corrections) AS SELECT error, error, error FROM reins_refusal;

CREATE TRIGGER reins_refuse_counts INSTEAD OF INSERT ON reins_tally_position
BEGIN SELECT error FROM reins_refusal; END;
CREATE TRIGGER reins_refuse_purges INSTEAD OF DELETE ON reins_snapshots
BEGIN SELECT error FROM reins_refusal; END;

CREATE TRIGGER reins_refuse_commands BEFORE INSERT ON reins_inbox WHEN new.format IS NULL BEGIN
    SELECT RAISE(ABORT, 'A newer release of Reins has upgraded this database to format 2, so this process can no longer use it. Upgrade Reins, and restart the process');
END;
