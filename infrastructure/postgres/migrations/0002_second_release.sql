-- Processes of the first release may still be at work, and they lock these tables in several
-- orders. So all are taken at once, or else let go for a moment. A wait that is longer than
-- `deadlock_timeout` also makes autovacuum give way.
DO $$
DECLARE
    usual text := current_setting('lock_timeout');
    patience interval := coalesce(CAST(nullif(usual, '0') AS interval), '60 s');
    give_up_at timestamptz := clock_timestamp() + patience;
    milliseconds int := 25;
BEGIN
    LOOP
        BEGIN
            PERFORM set_config('lock_timeout', CAST(milliseconds AS text), true);
            LOCK TABLE reins_runs, reins_turns, reins_paused_queues, reins_snapshots, reins_work, reins_inbox,
                reins_meters, reins_permits, reins_watches, reins_tally_position, reins_format;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            IF clock_timestamp() > give_up_at THEN
                RAISE 'its tables must be upgraded, and other transactions kept using them for % s. Nothing was changed. Stop the processes of the older release, let any backup or open transaction end, and try again.',
                    CAST(extract(epoch FROM patience) AS float8);
            END IF;
            PERFORM pg_sleep(milliseconds / 4000.0);
            milliseconds := least(2 * milliseconds, 3200);
        END;
    END LOOP;
    PERFORM set_config('lock_timeout', usual, true);
END $$;

-- These names go to the views in `fence.sql`. A command's `format` is null if the first release sent it.
ALTER TABLE reins_snapshots RENAME TO reins_stream_snapshots;
ALTER TABLE reins_turns RENAME TO reins_stream_turns;
ALTER TABLE reins_paused_queues RENAME TO reins_queue_pauses;
ALTER TABLE reins_tally_position RENAME TO reins_count_position;
ALTER TABLE reins_inbox ADD COLUMN format smallint;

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

-- Whose each run is. A run with no tenant has no entry in the index.
ALTER TABLE reins_runs ADD COLUMN tenant text COLLATE "C";
CREATE INDEX reins_runs_by_tenant ON reins_runs (tenant, id) WHERE tenant IS NOT NULL;

-- The ledger. Like the tallies it trails the log, and `infrastructure/ledger` describes it.
-- Times are microseconds since 1970, and a quarter is the number of a quarter of an hour.

-- Blocks of one run's charges. Those of purged runs are merged, and have their tombstone's id.
CREATE TABLE reins_charges (
    run_id uuid,
    quarter integer,
    part integer,
    first_at bigint NOT NULL,
    last_at bigint NOT NULL,
    marks smallint NOT NULL,
    account text COLLATE "C" NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (run_id, quarter, part)
);
CREATE INDEX reins_charges_by_time ON reins_charges (first_at);
CREATE INDEX reins_charges_by_account ON reins_charges (account, quarter);
CREATE INDEX reins_charges_of_rare_kinds ON reins_charges (first_at) WHERE marks >= 8;

CREATE TABLE reins_usage (
    account text COLLATE "C",
    quarter integer,
    step text COLLATE "C",
    kind text COLLATE "C",
    labels text COLLATE "C",
    measure text COLLATE "C",
    amount bigint NOT NULL,
    charges bigint NOT NULL,
    PRIMARY KEY (account, quarter, step, kind, labels, measure)
) WITH (fillfactor = 85);
CREATE INDEX reins_usage_by_time ON reins_usage (quarter);

-- Accounts and sets of labels, by their digests. A body is encrypted as an event's is.
CREATE TABLE reins_terms (digest text COLLATE "C" PRIMARY KEY, body bytea NOT NULL);

CREATE TABLE reins_accounts (
    facet text COLLATE "C",
    name text COLLATE "C",
    account text COLLATE "C",
    PRIMARY KEY (facet, name, account)
);

-- The ranges by which each tombstone is found. They have only the part of a run's id that is its time.
CREATE TABLE reins_tombstones (
    id uuid,
    lowest text COLLATE "C",
    highest text COLLATE "C",
    PRIMARY KEY (id, lowest, highest)
);
CREATE INDEX reins_tombstones_by_run ON reins_tombstones (highest);

-- The follower starts again, for the ledger's sake. The tallies have the events up to `recount_end`.
ALTER TABLE reins_count_position ADD COLUMN recount_end bigint NOT NULL DEFAULT 0;
UPDATE reins_count_position SET recount_end = position, position = 0;

-- Shared budgets: `ceiling` includes `topped_up`, and `template` names the row that this one follows.
ALTER TABLE reins_meters ADD warn_at float8, ADD topped_up bigint NOT NULL DEFAULT 0, ADD template text;

-- The runs that a top-up continues. For those of the first release, only their events name the meter.
CREATE TABLE reins_stopped_runs (run_id uuid PRIMARY KEY, meter text COLLATE "C" NOT NULL);
CREATE INDEX reins_stopped_runs_by_meter ON reins_stopped_runs (meter, run_id);
INSERT INTO reins_stopped_runs
SELECT id, '' FROM reins_runs WHERE status = 'failed' AND error_type = 'budget_exceeded'
    AND EXISTS (SELECT 1 FROM reins_meters WHERE name > 'shared_budget:' AND name < 'shared_budget;');

-- Sessions. A key has a row while a run holds it: one that is unfinished, or that a budget stopped.
CREATE TABLE reins_sessions (
    id uuid PRIMARY KEY,
    run_id uuid NOT NULL,
    terms text NOT NULL,
    is_stopped integer NOT NULL,
    models text NOT NULL,
    priority integer NOT NULL,
    seat bigint NOT NULL
);
CREATE INDEX reins_sessions_by_run ON reins_sessions (run_id);

-- The id that users' open transactions were given for a free session's next run.
CREATE TABLE reins_reserved_runs (
    session_id uuid PRIMARY KEY,
    run_id uuid NOT NULL,
    until float8 NOT NULL
);
CREATE INDEX reins_reserved_runs_by_age ON reins_reserved_runs (until);

-- Signals to sessions that no run has taken. Like the inbox, the log could not rebuild this.
CREATE TABLE reins_mailbox (
    session_id uuid,
    number bigint GENERATED ALWAYS AS IDENTITY,
    given_to uuid NOT NULL,
    unread_by uuid,
    token text COLLATE "C",
    name text COLLATE "C" NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (token, session_id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
-- Only a query that says `number > 0` can use this, so none that asks by name walks the other names.
CREATE INDEX reins_mailbox_in_order ON reins_mailbox (session_id, number) WHERE unread_by IS NULL AND number > 0;
CREATE INDEX reins_mailbox_by_name ON reins_mailbox (session_id, name, number) WHERE unread_by IS NULL;
CREATE INDEX reins_mailbox_unread ON reins_mailbox (unread_by) WHERE unread_by IS NOT NULL;

-- Where a message is in its run's history. `closed_by` is the version of its reply, or of what rules one out.
CREATE TABLE reins_receipts (
    run_id uuid,
    session_id uuid,
    given_to uuid,
    after_visit bigint,
    closed_by bigint,
    token text COLLATE "C",
    PRIMARY KEY (run_id, token)
) WITH (fillfactor = 90);
CREATE INDEX reins_receipts_by_session ON reins_receipts (session_id, token) WHERE session_id IS NOT NULL;

-- What handlers emit and note. It is no part of the log, which could not rebuild it.
-- A row holds the values numbered from `first` to `position`. One with no body is a reset.
CREATE TABLE reins_chunks (
    run_id uuid NOT NULL,
    position bigint NOT NULL,
    first bigint NOT NULL,
    visit bigint NOT NULL,
    task bigint NOT NULL,
    token bigint NOT NULL,
    step text NOT NULL,
    body bytea,
    PRIMARY KEY (run_id, position)
);

-- For each task that has emitted or noted anything: the latest attempt that did, the run's last
-- position at the time, and how many of that attempt's writes have been taken.
CREATE TABLE reins_emitters (
    run_id uuid NOT NULL,
    visit bigint NOT NULL,
    task bigint NOT NULL,
    token bigint NOT NULL,
    since bigint NOT NULL,
    writes bigint NOT NULL DEFAULT 0,
    is_closed boolean NOT NULL DEFAULT false,
    checkpoint bytea,
    PRIMARY KEY (run_id, visit, task)
) WITH (fillfactor = 70);

-- Whoever adds to a run's chunks locks its row, so they become visible in order.
CREATE TABLE reins_chunk_locks (run_id uuid PRIMARY KEY);

-- The holds that wait for room, each with a row on every meter that it will draw on. It stands in
-- the line of those where `kept_free` is above 0. See `domain/budgets/lines.py`.
CREATE TABLE reins_waiting_holds (
    run_id uuid,
    number bigint,
    meter text COLLATE "C",
    asked_at float8 NOT NULL,
    token bigint NOT NULL,
    amount bigint NOT NULL,
    own bigint NOT NULL,
    has_spent boolean NOT NULL,
    waits_for text COLLATE "C" NOT NULL,
    kept_free bigint NOT NULL,
    PRIMARY KEY (run_id, number, meter)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
CREATE INDEX reins_waiting_holds_in_turn ON reins_waiting_holds (meter, asked_at, run_id, number)
WHERE kept_free > 0;
CREATE INDEX reins_waiting_holds_by_meter ON reins_waiting_holds (meter, kept_free);

-- Service in turn, and parked work. A `seat` stands for a tenant, and `width` is about how many
-- tasks the run could start. A row that is parked, or was released, has its gate's meter and amount.
ALTER TABLE reins_work ADD COLUMN seat bigint NOT NULL DEFAULT 0, ADD COLUMN width integer NOT NULL DEFAULT 1,
    ADD COLUMN meter text COLLATE "C", ADD COLUMN amount bigint;
DROP INDEX reins_work_ready;
CREATE INDEX reins_work_ready ON reins_work (lane, priority DESC, seat DESC, since) WHERE due_at IS NULL;
CREATE INDEX reins_work_gated ON reins_work (meter, lane, amount) WHERE meter IS NOT NULL;
ALTER TABLE reins_watches ADD COLUMN priority integer NOT NULL DEFAULT 0, ADD COLUMN seat bigint NOT NULL DEFAULT 0;

-- Work that waited at a gate becomes a chore. The worker that takes it starts it or parks it.
UPDATE reins_work SET lane = '' WHERE slot LIKE 'gated%';

-- One row for each meter on which work is parked: when to look at it, and who is looking now.
-- `priority` is that of its front. So is `seat`, which only the meter of a group has.
CREATE TABLE reins_waitlists (
    meter text COLLATE "C" PRIMARY KEY,
    due_at float8,
    looker text,
    priority integer,
    seat bigint
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX reins_waitlists_timed ON reins_waitlists (due_at, priority DESC) WHERE due_at IS NOT NULL;
CREATE INDEX reins_waitlists_open ON reins_waitlists (looker) WHERE looker IS NOT NULL;
CREATE INDEX reins_waitlists_contested ON reins_waitlists (seat) WHERE seat IS NOT NULL;

-- The seat that was served last: by a crew of workers, or from a meter's waitlist in one lane.
CREATE TABLE reins_rotations (
    owner text COLLATE "C",
    lane text COLLATE "C",
    priority integer,
    seat bigint NOT NULL,
    PRIMARY KEY (owner, lane, priority)
) WITH (fillfactor = 50);

-- A role that does not own the tables goes on working: it gets the rights that it has on the events.
DO $$
DECLARE
    granted record;
BEGIN
    FOR granted IN SELECT privilege_type, coalesce(CAST(CAST(nullif(grantee, 0) AS regrole) AS text), 'PUBLIC') AS role
    FROM pg_class, aclexplode(relacl) WHERE oid = CAST('reins_events' AS regclass) LOOP
        EXECUTE format(
            'GRANT %s ON reins_charges, reins_usage, reins_terms, reins_accounts, reins_tombstones,
            reins_stopped_runs, reins_sessions, reins_reserved_runs, reins_mailbox, reins_receipts,
            reins_chunks, reins_emitters, reins_chunk_locks, reins_waiting_holds, reins_waitlists,
            reins_rotations TO %s',
            granted.privilege_type, granted.role
        );
    END LOOP;
END $$;
