-- name: now
SELECT extract(epoch FROM clock_timestamp())::float8

-- name: has_format
SELECT EXISTS (SELECT FROM pg_class WHERE relname = 'reins_format' AND pg_table_is_visible(oid))

-- name: lock_for_migration
SELECT set_config('idle_in_transaction_session_timeout', '60s', true), pg_advisory_xact_lock(1919248750, 0)

-- name: commit
CALL reins_commit(CAST(:batch AS jsonb), :bodies, :now, NULL)

-- name: claim
CALL reins_claim(CAST(:wanted AS jsonb), CAST(:slots AS int), :now, :until, NULL)

-- name: renew
CALL reins_renew(:worker, :abilities, :slot, CAST(:run_ids AS jsonb), :now, :until)

-- name: load
SELECT * FROM reins_load(CAST(:after AS jsonb))

-- name: runs_by_keys
SELECT idempotency_key, CAST(run_id AS text) FROM reins_workflow_dispatch_keys
WHERE idempotency_key = ANY (ARRAY(SELECT json_array_elements_text(CAST(:keys AS json))))
