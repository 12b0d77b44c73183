-- PostgreSQL's `reins_format` and `reins_permits` gain primary keys. Here, their rowids are that.

-- These names go to the views in `fence.sql`. A command's `format` is null if the first release sent it.
-- Without the pragma, a faulty view among the user's own would stop the renaming.
PRAGMA legacy_alter_table = ON;
ALTER TABLE reins_snapshots RENAME TO reins_stream_snapshots;
ALTER TABLE reins_turns RENAME TO reins_stream_turns;
ALTER TABLE reins_paused_queues RENAME TO reins_queue_pauses;
ALTER TABLE reins_tally_position RENAME TO reins_count_position;
PRAGMA legacy_alter_table = OFF;
ALTER TABLE reins_inbox ADD COLUMN format INTEGER;

-- Whose each run is. A run with no tenant has no entry in the index.
ALTER TABLE reins_runs ADD COLUMN tenant TEXT;
CREATE INDEX reins_runs_by_tenant ON reins_runs (tenant, id) WHERE tenant IS NOT NULL;

-- The ledger, as PostgreSQL's migration describes it.
CREATE TABLE reins_charges (
    run_id TEXT,
    quarter INTEGER,
    part INTEGER,
    first_at INTEGER NOT NULL,
    last_at INTEGER NOT NULL,
    marks INTEGER NOT NULL,
    account TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (run_id, quarter, part)
);
CREATE INDEX reins_charges_by_time ON reins_charges (first_at);
CREATE INDEX reins_charges_by_account ON reins_charges (account, quarter);
CREATE INDEX reins_charges_of_rare_kinds ON reins_charges (first_at) WHERE marks >= 8;

CREATE TABLE reins_usage (
    account TEXT,
    quarter INTEGER,
    step TEXT,
    kind TEXT,
    labels TEXT,
    measure TEXT,
    amount INTEGER NOT NULL,
    charges INTEGER NOT NULL,
    PRIMARY KEY (account, quarter, step, kind, labels, measure)
) WITHOUT ROWID;
CREATE INDEX reins_usage_by_time ON reins_usage (quarter);

CREATE TABLE reins_terms (digest TEXT PRIMARY KEY, body BLOB NOT NULL);

CREATE TABLE reins_accounts (
    facet TEXT,
    name TEXT,
    account TEXT,
    PRIMARY KEY (facet, name, account)
) WITHOUT ROWID;

CREATE TABLE reins_tombstones (id TEXT, lowest TEXT, highest TEXT, PRIMARY KEY (id, lowest, highest));
CREATE INDEX reins_tombstones_by_run ON reins_tombstones (highest);

ALTER TABLE reins_count_position ADD COLUMN recount_end INTEGER NOT NULL DEFAULT 0;
UPDATE reins_count_position SET recount_end = position, position = 0;

-- Shared budgets: `ceiling` includes `topped_up`, and `template` names the row that this one follows.
ALTER TABLE reins_meters ADD warn_at REAL;
ALTER TABLE reins_meters ADD topped_up INTEGER NOT NULL DEFAULT 0;
ALTER TABLE reins_meters ADD template TEXT;

-- The runs that a top-up continues. For those of the first release, only their events name the meter.
CREATE TABLE reins_stopped_runs (run_id TEXT PRIMARY KEY, meter TEXT NOT NULL) WITHOUT ROWID;
CREATE INDEX reins_stopped_runs_by_meter ON reins_stopped_runs (meter, run_id);
INSERT INTO reins_stopped_runs
SELECT id, '' FROM reins_runs WHERE status = 'failed' AND error_type = 'budget_exceeded'
    AND EXISTS (SELECT 1 FROM reins_meters WHERE name > 'shared_budget:' AND name < 'shared_budget;');

-- Sessions, the signals that wait for them, and receipts. PostgreSQL's migration explains them.
CREATE TABLE reins_sessions (
    id TEXT PRIMARY KEY,
    run_id TEXT NOT NULL,
    terms TEXT NOT NULL,
    is_stopped INTEGER NOT NULL,
    models TEXT NOT NULL,
    priority INTEGER NOT NULL,
    seat INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX reins_sessions_by_run ON reins_sessions (run_id);

CREATE TABLE reins_reserved_runs (
    session_id TEXT PRIMARY KEY,
    run_id TEXT NOT NULL,
    until REAL NOT NULL
) WITHOUT ROWID;

CREATE TABLE reins_mailbox (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    session_id TEXT NOT NULL,
    given_to TEXT NOT NULL,
    unread_by TEXT,
    token TEXT NOT NULL,
    name TEXT NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (token, session_id)
);
CREATE INDEX reins_mailbox_in_order ON reins_mailbox (session_id, number) WHERE unread_by IS NULL;
CREATE INDEX reins_mailbox_by_name ON reins_mailbox (session_id, name, number) WHERE unread_by IS NULL;
CREATE INDEX reins_mailbox_unread ON reins_mailbox (unread_by) WHERE unread_by IS NOT NULL;

CREATE TABLE reins_receipts (
    run_id TEXT,
    token TEXT,
    session_id TEXT,
    given_to TEXT,
    after_visit INTEGER,
    closed_by INTEGER,
    PRIMARY KEY (run_id, token)
) WITHOUT ROWID;
CREATE INDEX reins_receipts_by_session ON reins_receipts (session_id, token) WHERE session_id IS NOT NULL;

-- What handlers emit and note. It is no part of the log, which could not rebuild it.
-- A row holds the values numbered from `first` to `position`. One with no body is a reset.
CREATE TABLE reins_chunks (
    run_id TEXT NOT NULL,
    position INTEGER NOT NULL,
    first INTEGER NOT NULL,
    visit INTEGER NOT NULL,
    task INTEGER NOT NULL,
    token INTEGER NOT NULL,
    step TEXT NOT NULL,
    body BLOB,
    PRIMARY KEY (run_id, position)
);

-- For each task that has emitted or noted anything: the latest attempt that did, the run's last
-- position at the time, and how many of that attempt's writes have been taken.
CREATE TABLE reins_emitters (
    run_id TEXT NOT NULL,
    visit INTEGER NOT NULL,
    task INTEGER NOT NULL,
    token INTEGER NOT NULL,
    since INTEGER NOT NULL,
    writes INTEGER NOT NULL DEFAULT 0,
    is_closed INTEGER NOT NULL DEFAULT 0,
    checkpoint BLOB,
    PRIMARY KEY (run_id, visit, task)
);
CREATE INDEX reins_emitters_closing ON reins_emitters (run_id, is_closed) WHERE is_closed = 2;

-- The holds that wait for room, each with a row on every meter that it will draw on. It stands in
-- the line of those where `kept_free` is above 0. See `domain/budgets/lines.py`.
CREATE TABLE reins_waiting_holds (
    run_id TEXT,
    number INTEGER,
    meter TEXT,
    asked_at REAL NOT NULL,
    token INTEGER NOT NULL,
    amount INTEGER NOT NULL,
    own INTEGER NOT NULL,
    has_spent INTEGER NOT NULL,
    waits_for TEXT NOT NULL,
    kept_free INTEGER NOT NULL,
    PRIMARY KEY (run_id, number, meter)
) WITHOUT ROWID;
CREATE INDEX reins_waiting_holds_in_turn ON reins_waiting_holds (meter, asked_at, run_id, number)
WHERE kept_free > 0;
CREATE INDEX reins_waiting_holds_by_meter ON reins_waiting_holds (meter, kept_free, own, amount, asked_at);

-- Service in turn, and parked work.
ALTER TABLE reins_work ADD COLUMN seat INTEGER NOT NULL DEFAULT 0;
ALTER TABLE reins_work ADD COLUMN width INTEGER NOT NULL DEFAULT 1;
ALTER TABLE reins_work ADD COLUMN meter TEXT;
ALTER TABLE reins_work ADD COLUMN amount INTEGER;
DROP INDEX reins_work_ready;
CREATE INDEX reins_work_ready ON reins_work (lane, priority DESC, seat DESC, since) WHERE due_at IS NULL;
CREATE INDEX reins_work_gated ON reins_work (meter, lane, amount) WHERE meter IS NOT NULL;
ALTER TABLE reins_watches ADD COLUMN priority INTEGER NOT NULL DEFAULT 0;
ALTER TABLE reins_watches ADD COLUMN seat INTEGER NOT NULL DEFAULT 0;
UPDATE reins_work SET lane = '' WHERE slot LIKE 'gated%';

ALTER TABLE reins_inbox ADD COLUMN priority INTEGER NOT NULL DEFAULT 2;
ALTER TABLE reins_inbox ADD COLUMN seat INTEGER NOT NULL DEFAULT 0;
DROP TRIGGER reins_post;
CREATE TRIGGER reins_post AFTER INSERT ON reins_inbox BEGIN
    INSERT INTO reins_workflow_dispatch_keys
    SELECT new.idempotency_key, new.stream_id WHERE new.idempotency_key IS NOT NULL;
    INSERT INTO reins_work (stream_id, since, priority, slot, lane, seat)
    VALUES (new.stream_id, 0, new.priority, 'inbox-' || new.number, '', new.seat);
END;

CREATE TABLE reins_waitlists (
    meter TEXT PRIMARY KEY,
    due_at REAL,
    looker TEXT,
    priority INTEGER,
    seat INTEGER
) WITHOUT ROWID;
CREATE INDEX reins_waitlists_timed ON reins_waitlists (due_at, priority DESC) WHERE due_at IS NOT NULL;
CREATE INDEX reins_waitlists_open ON reins_waitlists (looker) WHERE looker IS NOT NULL;
CREATE INDEX reins_waitlists_contested ON reins_waitlists (seat) WHERE seat IS NOT NULL;

CREATE TABLE reins_rotations (
    owner TEXT,
    lane TEXT,
    priority INTEGER,
    seat INTEGER NOT NULL,
    PRIMARY KEY (owner, lane, priority)
) WITHOUT ROWID;
