-- Chunks and checkpoints. `chunks/writer.py` explains how an attempt is fenced.
-- Locks are taken in this order: the log's, the enrolment lock, and rows of `reins_chunk_locks` by id.

-- A commit that closes attempts shares this lock, and enrolment has it alone. So either the commit
-- finds the emitter, or the enrolment finds the commit's events.
CREATE OR REPLACE FUNCTION reins_lock_emitters(runs uuid[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(1919248751, 'reins_emitters'::regclass::oid::int);
    PERFORM FROM reins_chunk_locks WHERE run_id = ANY (runs) ORDER BY run_id FOR UPDATE;
END $$;


-- For each attempt: the topics of its run's events since it opened, or null if the run is gone.
CREATE OR REPLACE FUNCTION reins_enrol_attempts(attempts jsonb) RETURNS jsonb
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    attempt record;
    answers jsonb[];
BEGIN
    PERFORM pg_advisory_xact_lock(1919248751, 'reins_emitters'::regclass::oid::int);
    FOR attempt IN
        SELECT * FROM jsonb_to_recordset(attempts) a(id uuid, visit bigint, task bigint, token bigint)
    LOOP
        PERFORM FROM reins_events WHERE originator_id = attempt.id AND originator_version = attempt.token;
        IF NOT FOUND THEN
            answers := answers || 'null'::jsonb;
            CONTINUE;
        END IF;
        INSERT INTO reins_chunk_locks VALUES (attempt.id) ON CONFLICT DO NOTHING;
        INSERT INTO reins_emitters AS e (run_id, visit, task, token, since)
        SELECT attempt.id, attempt.visit, attempt.task, attempt.token, coalesce(max(position), 0)
        FROM reins_chunks WHERE run_id = attempt.id
        ON CONFLICT (run_id, visit, task) DO UPDATE
        SET token = excluded.token, since = excluded.since, writes = 0, is_closed = false
        WHERE e.token < excluded.token;
        answers := answers || to_jsonb(ARRAY(
            SELECT DISTINCT topic FROM reins_events
            WHERE originator_id = attempt.id AND originator_version > attempt.token
        ));
    END LOOP;
    RETURN to_jsonb(answers);
END $$;


-- It needs no flush of its own: if a crash undoes it, the attempt's writes are refused.
CREATE OR REPLACE PROCEDURE reins_enrol(attempts jsonb, INOUT topics jsonb) LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    topics := reins_enrol_attempts(attempts);
    COMMIT;
END $$;


-- Returns the tokens, with their runs, of the attempts that have been closed.
CREATE OR REPLACE FUNCTION reins_append_writes(batch jsonb, bodies bytea) RETURNS jsonb
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    taken bigint;
BEGIN
    PERFORM FROM reins_chunk_locks
    WHERE run_id = ANY (ARRAY(SELECT id FROM jsonb_to_recordset(batch) w(id uuid)))
    ORDER BY run_id FOR UPDATE;

    WITH accepted AS (
        UPDATE reins_emitters e SET writes = w.number, checkpoint = CASE WHEN w.checkpoint > 0
            THEN substring(bodies FROM w.start + w.body FOR w.checkpoint) ELSE e.checkpoint END
        FROM jsonb_to_recordset(batch) w(
            id uuid, visit bigint, task bigint, token bigint, step text, number bigint, count bigint,
            start int, body int, checkpoint int
        )
        WHERE e.run_id = ANY (ARRAY[w.id]) AND (e.visit, e.task) = (w.visit, w.task)
            AND e.token = w.token AND e.writes = w.number - 1 AND NOT e.is_closed
        RETURNING w.*
    ), placed AS (
        SELECT *, sum(count) OVER (PARTITION BY id ORDER BY start)
            + (SELECT coalesce(max(position), 0) FROM reins_chunks WHERE run_id = id) AS last
        FROM accepted WHERE count > 0
    ), stored AS (
        INSERT INTO reins_chunks
        SELECT id, last, last - count + 1, visit, task, token, step, substring(bodies FROM start FOR body)
        FROM placed
    )
    SELECT count(*) INTO taken FROM accepted;

    IF taken = jsonb_array_length(batch) THEN RETURN '[]'; END IF;
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_array(w.id, w.token)
        FROM jsonb_to_recordset(batch) w(id uuid, visit bigint, task bigint, token bigint, number bigint)
        WHERE NOT EXISTS (
            SELECT FROM reins_emitters e WHERE e.run_id = ANY (ARRAY[w.id]) AND (e.visit, e.task) = (w.visit, w.task)
                AND e.token = w.token AND e.writes >= w.number AND NOT e.is_closed
        )
    ));
END $$;


CREATE OR REPLACE PROCEDURE reins_append(writes jsonb, bodies bytea, notices jsonb, INOUT refused jsonb)
LANGUAGE plpgsql AS $$
BEGIN
    refused := reins_append_writes(writes, bodies);
    COMMIT;
    PERFORM pg_notify(channel, message) FROM jsonb_to_recordset(notices) n(channel text, message text);
    COMMIT;
END $$;


-- Part of the commit that closes these attempts. A reset takes the place of what each had emitted.
CREATE OR REPLACE FUNCTION reins_discard(runs jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    closed record;
BEGIN
    PERFORM reins_lock_emitters(ARRAY(SELECT id FROM jsonb_to_recordset(runs) r(id uuid)));
    FOR closed IN
        WITH marked AS (
            UPDATE reins_emitters e SET is_closed = true
            FROM jsonb_to_recordset(runs) r(id uuid, attempts text), jsonb_array_elements(r.attempts::jsonb) a
            WHERE e.run_id = ANY (ARRAY[r.id]) AND (e.visit, e.task) = ((a -> 0)::bigint, (a -> 1)::bigint)
                AND e.token <= (a -> 2)::bigint AND NOT e.is_closed
            RETURNING e.run_id, e.token, e.since
        )
        SELECT run_id, array_agg(token) AS tokens, min(since) AS since FROM marked GROUP BY run_id
    LOOP
        WITH gone AS (
            DELETE FROM reins_chunks
            WHERE run_id = closed.run_id AND position > closed.since AND token = ANY (closed.tokens)
            RETURNING first, visit, task, token, step
        )
        INSERT INTO reins_chunks
        SELECT closed.run_id,
            row_number() OVER (ORDER BY token) + (SELECT max(position) FROM reins_chunks WHERE run_id = closed.run_id),
            min(first), visit, task, token, step, NULL
        FROM gone GROUP BY token, visit, task, step;
    END LOOP;
END $$;


CREATE OR REPLACE FUNCTION reins_erase_chunks(runs uuid[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reins_lock_emitters(runs);
    DELETE FROM reins_chunks WHERE run_id = ANY (runs);
    DELETE FROM reins_emitters WHERE run_id = ANY (runs);
    DELETE FROM reins_chunk_locks WHERE run_id = ANY (runs);
END $$;


-- A page for each cursor. `through` is the size of the page up to the end of that row.
CREATE OR REPLACE FUNCTION reins_load_chunks(cursors jsonb, most_rows int, most_bytes int)
RETURNS TABLE (
    page int, through bigint, last bigint, first bigint, visit bigint, task bigint, token bigint,
    step text, body bytea
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    SELECT a.page::int - 1, c.through, c.position, c.first, c.visit, c.task, c.token, c.step, c.body
    FROM jsonb_array_elements(cursors) WITH ORDINALITY a(cursor, page), LATERAL (
        SELECT *, sum(coalesce(length(body), 0)) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) AS through
        FROM reins_chunks WHERE run_id = (a.cursor ->> 0)::uuid AND position > (a.cursor -> 1)::bigint
        ORDER BY position LIMIT most_rows
    ) c WHERE c.through - coalesce(length(c.body), 0) < most_bytes;
END $$;
