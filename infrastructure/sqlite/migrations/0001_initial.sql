-- The tables of the PostgreSQL store, which explains them. Times are seconds since 1970.

-- Without AUTOINCREMENT, a position could be used again after a delete.
CREATE TABLE reins_events (
    originator_id TEXT NOT NULL,
    originator_version INTEGER NOT NULL,
    notification_id INTEGER PRIMARY KEY AUTOINCREMENT,
    topic TEXT NOT NULL,
    state BLOB NOT NULL,
    UNIQUE (originator_id, originator_version)
);

CREATE TABLE reins_snapshots (
    originator_id TEXT PRIMARY KEY,
    originator_version INTEGER NOT NULL,
    topic TEXT NOT NULL,
    state BLOB NOT NULL
);

CREATE TABLE reins_workflow_dispatch_keys (
    idempotency_key TEXT PRIMARY KEY,
    run_id TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE reins_runs (
    id TEXT PRIMARY KEY,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    transitions INTEGER NOT NULL,
    cost_units INTEGER NOT NULL,
    parent_id TEXT,
    name TEXT NOT NULL,
    version TEXT,
    definition_hash TEXT NOT NULL,
    idempotency_key TEXT,
    tags TEXT,
    status TEXT NOT NULL,
    step TEXT,
    error_type TEXT
) WITHOUT ROWID;
CREATE INDEX reins_runs_by_status ON reins_runs (status, id);
CREATE INDEX reins_runs_by_name ON reins_runs (name, id);
CREATE INDEX reins_runs_by_parent ON reins_runs (parent_id, id) WHERE parent_id IS NOT NULL;

CREATE TABLE reins_run_tags (
    tag TEXT,
    value TEXT,
    run_id TEXT,
    PRIMARY KEY (tag, value, run_id)
) WITHOUT ROWID;

CREATE TABLE reins_work (
    stream_id TEXT,
    since REAL NOT NULL,
    due_at REAL,
    priority INTEGER NOT NULL,
    slot TEXT,
    lane TEXT NOT NULL,
    PRIMARY KEY (stream_id, slot)
) WITHOUT ROWID;
CREATE INDEX reins_work_ready ON reins_work (lane, priority DESC, since) WHERE due_at IS NULL;
CREATE INDEX reins_work_timed ON reins_work (due_at) WHERE due_at IS NOT NULL;

CREATE TABLE reins_inbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    stream_id TEXT NOT NULL,
    letter BLOB NOT NULL,
    idempotency_key TEXT
);
CREATE INDEX reins_inbox_by_stream ON reins_inbox (stream_id);

-- Posting is one statement, so it is whole even on a connection that commits each by itself.
CREATE TRIGGER reins_post AFTER INSERT ON reins_inbox BEGIN
    INSERT INTO reins_workflow_dispatch_keys
    SELECT new.idempotency_key, new.stream_id WHERE new.idempotency_key IS NOT NULL;
    INSERT INTO reins_work VALUES (new.stream_id, 0, NULL, 2, 'inbox-' || new.number, '');
END;

CREATE TABLE reins_watches (
    run_id TEXT,
    watcher_id TEXT,
    PRIMARY KEY (run_id, watcher_id)
) WITHOUT ROWID;

CREATE TABLE reins_turns (
    stream_id TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    until REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE reins_workers (
    id TEXT PRIMARY KEY,
    abilities TEXT NOT NULL,
    expires_at REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE reins_paused_queues (queue TEXT PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE reins_meters (
    name TEXT PRIMARY KEY,
    ceiling INTEGER,
    spent INTEGER NOT NULL DEFAULT 0,
    reserved INTEGER NOT NULL DEFAULT 0,
    held INTEGER NOT NULL DEFAULT 0,
    per TEXT,
    timezone TEXT,
    period_ends_at REAL
) WITHOUT ROWID;

CREATE TABLE reins_permits (
    meter TEXT NOT NULL,
    expires_at REAL NOT NULL,
    count INTEGER NOT NULL
);
CREATE INDEX reins_permits_by_meter ON reins_permits (meter, expires_at);

CREATE TABLE reins_tallies (
    measure TEXT,
    since REAL,
    workflow TEXT,
    step TEXT,
    tenant TEXT,
    label TEXT,
    amount INTEGER NOT NULL,
    PRIMARY KEY (measure, since, workflow, step, tenant, label)
) WITHOUT ROWID;

CREATE TABLE reins_tally_position (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    position INTEGER NOT NULL,
    corrections INTEGER NOT NULL
);

CREATE TABLE reins_trails (
    run_id TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    started_workflows INTEGER NOT NULL,
    state_bytes INTEGER,
    max_transitions INTEGER,
    max_cost_units INTEGER,
    max_started_workflows INTEGER,
    max_state_bytes INTEGER,
    max_tree_cost_units INTEGER,
    max_tree_workflows INTEGER,
    trail TEXT NOT NULL
) WITHOUT ROWID;
