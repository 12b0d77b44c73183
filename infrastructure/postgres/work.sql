-- Claiming work, keeping leases, and loading streams. Claims and leases may be forgotten in a
-- crash, since the streams fence every result, so they do not wait for the disk. Nor do they ever
-- wait for a row, so they cannot deadlock with a commit.

CREATE OR REPLACE FUNCTION reins_take(wanted jsonb, slots int, now float8, until float8) RETURNS jsonb
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    claimed jsonb;
    firsts jsonb;
BEGIN
    UPDATE reins_work SET due_at = NULL WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM reins_work WHERE due_at <= now ORDER BY due_at LIMIT 1000 FOR UPDATE SKIP LOCKED
    ));

    WITH candidates AS MATERIALIZED (
        SELECT w.* FROM jsonb_to_recordset(wanted) l(lane text, most int), LATERAL (
            SELECT stream_id, slot, lane, priority, since FROM reins_work
            WHERE lane = l.lane AND due_at IS NULL
            ORDER BY priority DESC, since LIMIT l.most FOR UPDATE SKIP LOCKED
        ) w
    ), chosen AS (
        SELECT * FROM candidates WHERE lane = ''
        UNION ALL
        (SELECT * FROM candidates WHERE lane <> '' ORDER BY priority DESC, since LIMIT slots)
    ), taken AS (
        UPDATE reins_work w SET due_at = until FROM chosen c
        WHERE w.stream_id = c.stream_id AND w.slot = c.slot RETURNING c.*
    )
    SELECT coalesce(jsonb_agg(jsonb_build_array(stream_id, slot) ORDER BY priority DESC, since), '[]'),
        coalesce(jsonb_agg(jsonb_build_array(stream_id, topic, encode(state, 'hex')))
            FILTER (WHERE originator_version = 1 AND length(state) <= 4096), '[]')
    INTO claimed, firsts FROM taken LEFT JOIN LATERAL (
        SELECT originator_version, topic, state FROM reins_events
        WHERE originator_id = stream_id ORDER BY originator_version DESC LIMIT 1
    ) latest ON true;

    RETURN jsonb_build_array(
        claimed,
        (
            WITH RECURSIVE lanes(lane) AS (
                SELECT min(lane) FROM reins_work WHERE due_at IS NULL
                UNION ALL
                SELECT (SELECT min(w.lane) FROM reins_work w WHERE due_at IS NULL AND w.lane > lanes.lane)
                FROM lanes WHERE lane IS NOT NULL
            )
            SELECT coalesce(jsonb_agg(lane), '[]') FROM lanes WHERE lane IS NOT NULL
        ),
        (SELECT coalesce(jsonb_agg(queue), '[]') FROM reins_paused_queues),
        (SELECT min(due_at) FROM reins_work WHERE due_at IS NOT NULL),
        firsts
    );
END $$;


CREATE OR REPLACE PROCEDURE reins_claim(wanted jsonb, slots int, now float8, until float8, INOUT claim jsonb)
LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    claim := reins_take(wanted, slots, now, until);
    COMMIT;
END $$;


CREATE OR REPLACE PROCEDURE reins_renew(
    worker text, can_do text, lease text, run_ids jsonb, now float8, until float8
) LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    SET LOCAL plan_cache_mode = force_custom_plan;
    UPDATE reins_work SET due_at = until WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM reins_work
        WHERE stream_id = ANY (ARRAY(SELECT jsonb_array_elements_text(run_ids)::uuid)) AND slot = lease
        FOR UPDATE SKIP LOCKED
    ));
    INSERT INTO reins_workers VALUES (worker, can_do, until)
    ON CONFLICT (id) DO UPDATE SET abilities = can_do, expires_at = until;
    DELETE FROM reins_workers
    WHERE id IN (SELECT id FROM reins_workers WHERE expires_at <= now FOR UPDATE SKIP LOCKED);
    COMMIT;
END $$;


-- Each stream's events after a version. From version 0, its snapshot stands in for the early ones.
-- A row of version -1 says that the inbox holds commands for the stream.
CREATE OR REPLACE FUNCTION reins_load(after jsonb)
RETURNS TABLE (id text, version bigint, topic text, state bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT a.key, found.* FROM jsonb_each_text(after) a
    LEFT JOIN reins_snapshots s ON s.originator_id = a.key::uuid AND a.value = '0',
    LATERAL (
        SELECT s.originator_version, s.topic, s.state WHERE s.originator_id IS NOT NULL
        UNION ALL
        (SELECT -1, 'inbox', NULL FROM reins_inbox WHERE stream_id = a.key::uuid LIMIT 1)
        UNION ALL (
            SELECT e.originator_version, e.topic, e.state FROM reins_events e
            WHERE e.originator_id = a.key::uuid
                AND e.originator_version > coalesce(s.originator_version, a.value::bigint)
            ORDER BY e.originator_version
        )
    ) found;
END $$;
