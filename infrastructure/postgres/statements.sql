-- name: now
SELECT extract(epoch FROM clock_timestamp())::float8

-- name: has_format
SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'reins_format' AND pg_table_is_visible(oid))

-- name: lock_for_migration
SELECT set_config('idle_in_transaction_session_timeout', '60s', true), pg_advisory_xact_lock(1919248750, 0)

-- name: enter_own_schema
-- The tables may be in a later schema of the path than the one where new things would be made.
SELECT set_config('search_path', CAST(CAST(relnamespace AS regnamespace) AS text), true)
FROM pg_class WHERE relname = 'reins_format' AND pg_table_is_visible(oid)

-- name: encoding
SELECT current_setting('server_encoding')

-- name: commit
CALL reins_commit(CAST(:batch AS jsonb), CAST(:bodies AS bytea), CAST(:subjects AS int[]), :now, NULL)

-- name: is_read_only
SELECT CAST(current_setting('transaction_read_only') AS boolean)
    OR NOT has_table_privilege('reins_count_position', 'UPDATE')

-- name: takes_writes
-- It waits for whatever would keep every commit waiting. Since it writes, that includes a synchronous
-- standby, which then has all earlier commits too.
DO $$ BEGIN
    PERFORM reins_lock_log();
    LOCK TABLE reins_events, reins_runs, reins_work, reins_meters IN ROW EXCLUSIVE MODE;
    INSERT INTO reins_workers VALUES ('', '', 0);
    DELETE FROM reins_workers WHERE id = '';
END $$

-- name: dispatch
CALL reins_dispatch(
    :id, :idempotency_key, CAST(:body AS bytea), :created_at, :name, :version, :definition_hash,
    :status, :step, :slot, :lane, :priority, :tenant, :seat, NULL
)

-- name: step
CALL reins_step(
    :id, :version, :topic, CAST(:body AS bytea), :second_topic, :second_body,
    :updated_at, :transitions, :cost_units, :status, :step, :error_type, :queue,
    :done_slot, :slot, :due_at, :priority, :seat, :ended_slot, :subject, :now, NULL
)

-- name: mail
CALL reins_mail(
    :id, :run_id, :models, :token, :name, :given_to, CAST(:body AS bytea), :slot, :subject, :now, NULL
)

-- name: last_position
-- It waits for the commits that may yet show a lower one: see `locking.sql`. A standby cannot see
-- those, so it stops at the first gap above the position that was tallied on the primary.
SELECT CASE WHEN pg_is_in_recovery() THEN (
    SELECT position FROM (
        SELECT coalesce(max(position), 0) AS position FROM reins_count_position
        UNION ALL
        SELECT notification_id FROM reins_events
        WHERE notification_id > (SELECT coalesce(max(position), 0) FROM reins_count_position)
    ) found
    WHERE (SELECT 1 FROM reins_events WHERE notification_id = position + 1) IS NULL
    ORDER BY position LIMIT 1
) ELSE seen END, (
    SELECT count(CAST(pg_advisory_xact_lock(marker) AS text)) FROM (
        SELECT DISTINCT CAST(classid AS bigint) << 32 | CAST(objid AS bigint) AS marker FROM pg_locks
        WHERE locktype = 'advisory' AND objsubid = 1 AND mode = 'ShareLock'
            AND classid = CAST('reins_events' AS regclass)
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND (seen - CAST(objid AS bigint)) & 4294967295 BETWEEN 1 AND 2147483647
        ORDER BY marker
    ) markers
) FROM (SELECT max(notification_id) AS seen FROM reins_events) log

-- name: identity
SELECT concat(current_database(), ' ', extract(epoch FROM pg_postmaster_start_time()), ' ', CAST(to_regclass('reins_inbox') AS oid))

-- name: post
WITH taken AS (
    INSERT INTO reins_workflow_dispatch_keys
    SELECT CAST(:key AS text), CAST(:id AS uuid) WHERE CAST(:key AS text) IS NOT NULL
    ON CONFLICT DO NOTHING RETURNING run_id
), posted AS (
    INSERT INTO reins_inbox (stream_id, letter, format) SELECT CAST(:id AS uuid), CAST(:body AS bytea), 2
    WHERE CAST(:key AS text) IS NULL OR EXISTS (SELECT FROM taken) RETURNING stream_id, number
), due AS (
    INSERT INTO reins_work
    SELECT stream_id, 0, NULL, CAST(:priority AS int), concat('inbox-', number), '', CAST(:seat AS bigint) FROM posted
)
SELECT number FROM posted

-- name: reseal_command
UPDATE reins_inbox SET letter = CAST(:body AS bytea)
WHERE stream_id = CAST(:id AS uuid) AND number = CAST(:number AS bigint) RETURNING 1

-- name: oldest_commands
SELECT CAST(stream_id AS text), number, letter
FROM json_array_elements_text(CAST(:ids AS json)) wanted (id), LATERAL (
    SELECT * FROM reins_inbox WHERE stream_id = CAST(wanted.id AS uuid) ORDER BY number LIMIT 1
) oldest

-- name: inbox_sizes
SELECT id, (SELECT coalesce(sum(octet_length(letter)), 0) FROM reins_inbox WHERE stream_id = CAST(id AS uuid))
FROM json_array_elements_text(CAST(:ids AS json)) wanted (id)

-- name: claim
CALL reins_claim(CAST(:wanted AS jsonb), :now, :until, NULL)

-- name: renew
CALL reins_renew(:worker, :abilities, :slot, CAST(:run_ids AS jsonb), :now, :until)

-- name: load
SELECT * FROM reins_load_streams(CAST(:after AS jsonb))

-- name: load_few
SELECT id, version, topic, CASE WHEN octet_length(state) <= :most_bytes THEN state END
FROM reins_load_streams(CAST(:after AS jsonb)) LIMIT :most_rows

-- name: load_sizes
SELECT id, count(*), coalesce(sum(octet_length(state)), 0)
FROM reins_load_streams(CAST(:after AS jsonb)) GROUP BY id

-- name: runs_by_keys
SELECT idempotency_key, CAST(run_id AS text) FROM reins_workflow_dispatch_keys
WHERE idempotency_key = ANY (ARRAY(SELECT json_array_elements_text(CAST(:keys AS json))))

-- name: session
SELECT * FROM reins_session(CAST(:id AS uuid), :token, :name)

-- name: oldest_mail
SELECT * FROM reins_oldest_mail(CAST(:id AS uuid), CAST(:most AS int))

-- name: oldest_mail_by_name
SELECT a, CASE WHEN length(b) <= :most_bytes THEN b END, c
FROM reins_oldest_mail_by_name(CAST(:id AS uuid), CAST(:after AS jsonb))

-- name: receipt
SELECT * FROM reins_receipt(CAST(:id AS uuid), :token)

-- name: chunks
SELECT * FROM reins_load_chunks(CAST(:cursors AS jsonb), CAST(:rows AS int), CAST(:bytes AS int))

-- name: chunk_news
-- It changes with every commit. PostgreSQL 12 has no pg_current_snapshot.
SELECT CAST(txid_current_snapshot() AS text)

-- name: moved_on
SELECT key, coalesce(originator_version, 0) FROM json_each_text(CAST(:versions AS json)) LEFT JOIN LATERAL (
    SELECT originator_version FROM reins_events
    WHERE originator_id = CAST(key AS uuid) ORDER BY originator_version DESC LIMIT 1
) latest ON true WHERE originator_version IS DISTINCT FROM CAST(value AS bigint)

-- name: line_outlines
SELECT m.name, m.reserved + m.held, CAST(coalesce(w.own, 0) AS bigint), coalesce(w.largest, 0),
    m.ceiling, m.spent, m.held, m.period_ends_at <= :now, w.count, w.numbers, w.latest
FROM reins_meters m, LATERAL (
    SELECT sum(own) AS own, max(own + amount) AS largest, count(*), sum(number) AS numbers,
        max(asked_at) AS latest
    FROM reins_waiting_holds WHERE meter = m.name
) w
WHERE m.name = ANY (ARRAY(SELECT jsonb_array_elements_text(CAST(:names AS jsonb))))

-- name: work_news
-- A signal to a session, or from a user's transaction, makes a chore and no event.
SELECT (SELECT max(notification_id) FROM reins_events), (
    SELECT string_agg(concat(stream_id, slot, since), '') FROM (
        SELECT stream_id, slot, since FROM reins_work WHERE lane = '' AND due_at IS NULL LIMIT 8
    ) chores
)

-- name: reserve_run
SELECT reins_reserve_run(CAST(:id AS uuid), CAST(:subject AS int), CAST(:run_id AS uuid), :lapsed_at, :until)

-- name: meters
SELECT * FROM reins_read_meters(:names, :now)
