-- The log. Its columns are those of the eventsourcing library's own tables.
CREATE TABLE reins_events (
    originator_id uuid NOT NULL,
    originator_version bigint NOT NULL,
    notification_id bigint GENERATED ALWAYS AS IDENTITY,
    topic text NOT NULL,
    state bytea NOT NULL,
    PRIMARY KEY (originator_id, originator_version)
);
CREATE UNIQUE INDEX reins_events_position ON reins_events (notification_id);

CREATE TABLE reins_snapshots (
    originator_id uuid PRIMARY KEY,
    originator_version bigint NOT NULL,
    topic text NOT NULL,
    state bytea NOT NULL
);

CREATE TABLE reins_workflow_dispatch_keys (
    idempotency_key text COLLATE "C" PRIMARY KEY,
    run_id uuid NOT NULL
);

-- A row changes at every step. Free space on its page lets that leave the indexes alone.
CREATE TABLE reins_runs (
    id uuid PRIMARY KEY,
    created_at timestamptz NOT NULL,
    updated_at timestamptz NOT NULL,
    transitions bigint NOT NULL,
    cost_units bigint NOT NULL,
    parent_id uuid,
    name text COLLATE "C" NOT NULL,
    version text,
    definition_hash text NOT NULL,
    idempotency_key text,
    tags text,
    status text COLLATE "C" NOT NULL,
    step text,
    error_type text
) WITH (fillfactor = 85);
CREATE INDEX reins_runs_by_status ON reins_runs (status, id);
CREATE INDEX reins_runs_by_name ON reins_runs (name, id);
CREATE INDEX reins_runs_by_parent ON reins_runs (parent_id, id) WHERE parent_id IS NOT NULL;

CREATE TABLE reins_run_tags (
    tag text COLLATE "C",
    value text COLLATE "C",
    run_id uuid,
    PRIMARY KEY (tag, value, run_id)
);

-- Each row says "look at this stream". Times are seconds since 1970; no due_at means now.
CREATE TABLE reins_work (
    stream_id uuid,
    since float8 NOT NULL,
    due_at float8,
    priority integer NOT NULL,
    slot text COLLATE "C",
    lane text COLLATE "C" NOT NULL,
    PRIMARY KEY (stream_id, slot)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX reins_work_ready ON reins_work (lane, priority DESC, since) WHERE due_at IS NULL;
CREATE INDEX reins_work_timed ON reins_work (due_at) WHERE due_at IS NOT NULL;

-- Commands from users' own transactions, which may not take the log's lock. Whoever next looks at
-- the stream turns them into events. This is the one table that the log could not rebuild.
CREATE TABLE reins_inbox (
    stream_id uuid,
    number bigint GENERATED ALWAYS AS IDENTITY,
    letter bytea NOT NULL,
    PRIMARY KEY (stream_id, number)
);

CREATE TABLE reins_watches (
    run_id uuid,
    watcher_id uuid,
    PRIMARY KEY (run_id, watcher_id)
);

CREATE TABLE reins_turns (
    stream_id uuid PRIMARY KEY,
    holder text NOT NULL,
    until float8 NOT NULL
);

CREATE TABLE reins_workers (
    id text PRIMARY KEY,
    abilities text NOT NULL,
    expires_at float8 NOT NULL
);

CREATE TABLE reins_paused_queues (queue text PRIMARY KEY);

CREATE TABLE reins_meters (
    name text COLLATE "C" PRIMARY KEY,
    ceiling bigint,
    spent bigint NOT NULL DEFAULT 0,
    reserved bigint NOT NULL DEFAULT 0,
    held bigint NOT NULL DEFAULT 0,
    per text,
    timezone text,
    period_ends_at float8
) WITH (fillfactor = 50);

-- The starts that are still inside a rate limit's window.
CREATE TABLE reins_permits (
    meter text COLLATE "C" NOT NULL,
    expires_at float8 NOT NULL,
    count bigint NOT NULL
);
CREATE INDEX reins_permits_by_meter ON reins_permits (meter, expires_at);

-- The rest trails the log, and no step waits for it. See `infrastructure/upkeep/following.py`.

-- Sums by the hour or the minute, which the views in `upkeep/views.sql` present.
CREATE TABLE reins_tallies (
    measure text COLLATE "C",
    since timestamptz,
    workflow text COLLATE "C",
    step text COLLATE "C",
    tenant text COLLATE "C",
    label text COLLATE "C",
    amount bigint NOT NULL,
    PRIMARY KEY (measure, since, workflow, step, tenant, label)
) WITH (fillfactor = 85);

-- One row at most: the last position that is in the tallies, and how often sums were corrected.
CREATE TABLE reins_tally_position (
    id integer PRIMARY KEY CHECK (id = 1),
    position bigint NOT NULL,
    corrections bigint NOT NULL
);

-- For each unfinished run: its limits, and what the tallies must remember of its earlier events.
CREATE TABLE reins_trails (
    run_id uuid PRIMARY KEY,
    version bigint NOT NULL,
    started_workflows bigint NOT NULL,
    state_bytes bigint,
    max_transitions bigint,
    max_cost_units bigint,
    max_started_workflows bigint,
    max_state_bytes bigint,
    max_tree_cost_units bigint,
    max_tree_workflows bigint,
    trail text NOT NULL
);
