-- Maintenance. Each procedure takes rows in sections, and changes all or nothing. Like `reins_commit`,
-- each ends in COMMIT, so a client that freezes is never left holding a lock.
-- Locks are taken in this order: the tallies' position, and then the log.

CREATE OR REPLACE FUNCTION reins_add_tallies(tallies jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO reins_tallies AS t
    SELECT measure, to_timestamp(since), workflow, step, tenant, label, amount
    FROM jsonb_to_recordset(tallies)
        r(measure text, since float8, workflow text, step text, tenant text, label text, amount bigint)
    ON CONFLICT (measure, since, workflow, step, tenant, label)
    DO UPDATE SET amount = t.amount + excluded.amount
$$;


-- A trail is left out if the tallies have since passed its run's next event.
CREATE OR REPLACE FUNCTION reins_put_trails(trails jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO reins_trails
    SELECT * FROM jsonb_populate_recordset(NULL::reins_trails, trails) t
    WHERE coalesce((
        SELECT notification_id > (SELECT position FROM reins_count_position) FROM reins_events
        WHERE originator_id = t.run_id AND originator_version = t.version + 1
    ), true)
    ON CONFLICT (run_id) DO UPDATE SET (
        version, started_workflows, state_bytes, max_transitions, max_cost_units,
        max_started_workflows, max_state_bytes, max_tree_cost_units, max_tree_workflows, trail
    ) = (
        excluded.version, excluded.started_workflows, excluded.state_bytes, excluded.max_transitions,
        excluded.max_cost_units, excluded.max_started_workflows, excluded.max_state_bytes,
        excluded.max_tree_cost_units, excluded.max_tree_workflows, excluded.trail
    )
$$;


CREATE OR REPLACE FUNCTION reins_add_to_ledger(document jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO reins_charges AS c
    SELECT run_id, quarter, part, first_at, last_at, marks, account, decode(body, 'hex')
    FROM jsonb_to_recordset(document -> 'charges') r(
        run_id uuid, quarter int, part int, first_at bigint, last_at bigint, marks smallint, account text, body text
    )
    ON CONFLICT (run_id, quarter, part)
    DO UPDATE SET last_at = excluded.last_at, marks = c.marks | excluded.marks, body = c.body || excluded.body;
    INSERT INTO reins_usage AS u SELECT * FROM jsonb_populate_recordset(NULL::reins_usage, document -> 'usage')
    ON CONFLICT (account, quarter, step, kind, labels, measure)
    DO UPDATE SET amount = u.amount + excluded.amount, charges = u.charges + excluded.charges;
    INSERT INTO reins_terms
    SELECT digest, decode(body, 'hex') FROM jsonb_to_recordset(document -> 'terms') t(digest text, body text)
    ON CONFLICT DO NOTHING;
    INSERT INTO reins_accounts SELECT * FROM jsonb_populate_recordset(NULL::reins_accounts, document -> 'accounts')
    ON CONFLICT DO NOTHING;
    INSERT INTO reins_tombstones SELECT * FROM jsonb_populate_recordset(NULL::reins_tombstones, document -> 'tombstones')
    ON CONFLICT DO NOTHING;
$$;


CREATE OR REPLACE FUNCTION reins_lock_count() RETURNS reins_count_position LANGUAGE sql AS $$
    INSERT INTO reins_count_position AS p VALUES (1, 0, 0)
    ON CONFLICT (id) DO UPDATE SET position = p.position RETURNING *
$$;


CREATE OR REPLACE FUNCTION reins_drop_strays(document jsonb) RETURNS void LANGUAGE sql AS $$
    DELETE FROM reins_workflow_dispatch_keys k
    USING jsonb_to_recordset(document -> 'stray_keys') s(key text, run_id uuid)
    WHERE k.idempotency_key = s.key AND k.run_id = s.run_id;
    DELETE FROM reins_run_tags t
    USING jsonb_to_recordset(document -> 'stray_tags') s(tag text, value text, run_id uuid)
    WHERE t.tag = s.tag AND t.value = s.value AND t.run_id = s.run_id;
    DELETE FROM reins_watches w
    USING jsonb_to_recordset(document -> 'stray_watches') s(run_id uuid, watcher_id uuid)
    WHERE w.run_id = s.run_id AND w.watcher_id = s.watcher_id;
$$;


CREATE OR REPLACE FUNCTION reins_add_amounts(amounts jsonb) RETURNS void LANGUAGE sql AS $$
    INSERT INTO reins_meters (name)
    SELECT meter FROM jsonb_to_recordset(amounts) a(meter text) ON CONFLICT DO NOTHING;
    UPDATE reins_meters m SET reserved = m.reserved + a.reserved, held = m.held + a.held,
        spent = m.spent + CASE WHEN m.period_ends_at > a.period_ends_at THEN 0 ELSE a.spent END
    FROM jsonb_to_recordset(amounts)
        a(meter text, spent bigint, reserved bigint, held bigint, period_ends_at float8)
    WHERE m.name = a.meter;
    UPDATE reins_waitlists l SET due_at = 0, looker = NULL
    FROM jsonb_to_recordset(amounts) a(meter text) WHERE l.meter = a.meter;
$$;


-- Count a stretch of the log, unless another follower has. What a crash loses is counted again.
CREATE OR REPLACE PROCEDURE reins_try_tally(document jsonb, INOUT is_done boolean)
LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    is_done := (reins_lock_count()).position = (document #>> '{position,0,after}')::bigint;
    IF is_done THEN
        UPDATE reins_count_position SET position = (document #>> '{position,0,up_to}')::bigint;
        PERFORM reins_add_tallies(document -> 'tallies'), reins_put_trails(document -> 'trails');
        PERFORM reins_add_to_ledger(document);
        INSERT INTO reins_run_tags
        SELECT * FROM jsonb_to_recordset(document -> 'tags') t(tag text, value text, run_id uuid)
        ON CONFLICT DO NOTHING;
        DELETE FROM reins_trails t
        USING jsonb_to_recordset(document -> 'stray_trails') s(run_id uuid) WHERE t.run_id = s.run_id;
    END IF;
    COMMIT;
END $$;


-- Add to sums what they were found to lack. Others may have added to them since, which does no
-- harm, but the same correction must not be made twice.
CREATE OR REPLACE PROCEDURE reins_try_correct(document jsonb, INOUT is_done boolean)
LANGUAGE plpgsql AS $$
BEGIN
    is_done := (reins_lock_count()).corrections = (document #>> '{position,0,corrections}')::bigint;
    IF is_done THEN
        UPDATE reins_count_position SET corrections = corrections + 1;
        PERFORM reins_add_tallies(document -> 'tallies');
        DELETE FROM reins_tallies t USING jsonb_to_recordset(document -> 'tallies')
            r(measure text, since float8, workflow text, step text, tenant text, label text)
        WHERE t.amount = 0 AND (t.measure, t.since, t.workflow, t.step, t.tenant, t.label)
            = (r.measure, to_timestamp(r.since), r.workflow, r.step, r.tenant, r.label);
        DELETE FROM reins_terms t
        USING jsonb_to_recordset(document -> 'terms') s(digest text) WHERE t.digest = s.digest;
        DELETE FROM reins_accounts a
        USING jsonb_populate_recordset(NULL::reins_accounts, document -> 'stray_accounts') s
        WHERE (a.facet, a.name, a.account) = (s.facet, s.name, s.account);
        PERFORM reins_add_to_ledger(document);
        DELETE FROM reins_usage u USING jsonb_populate_recordset(NULL::reins_usage, document -> 'usage') r
        WHERE u.amount = 0 AND u.charges = 0 AND (u.account, u.quarter, u.step, u.kind, u.labels, u.measure)
            = (r.account, r.quarter, r.step, r.kind, r.labels, r.measure);

        PERFORM reins_lock_log();
        INSERT INTO reins_meters (name)
        SELECT meter FROM jsonb_to_recordset(document -> 'ceilings') c(meter text) ON CONFLICT DO NOTHING;
        UPDATE reins_meters m SET ceiling = c.ceiling, per = c.per, timezone = c.timezone,
            warn_at = c.warn_at, template = c.template, topped_up = c.topped_up,
            period_ends_at = c.period_ends_at, spent = CASE WHEN c.has_lapsed THEN 0 ELSE m.spent END
        FROM jsonb_to_recordset(document -> 'ceilings') c(
            meter text, ceiling bigint, per text, timezone text, period_ends_at float8,
            warn_at float8, template text, topped_up bigint,
            has_lapsed boolean, stored_ceiling bigint, stored_period_ends_at float8
        ) WHERE m.name = c.meter AND m.ceiling IS NOT DISTINCT FROM c.stored_ceiling
            AND m.period_ends_at IS NOT DISTINCT FROM c.stored_period_ends_at;

        PERFORM reins_add_amounts(document -> 'amounts');
    END IF;
    COMMIT;
END $$;


-- Put right the rows of streams that are still at the versions that were replayed. Charges are put
-- right only if the follower has not passed another event of their run since.
CREATE OR REPLACE PROCEDURE reins_try_repair(document jsonb, INOUT is_done boolean)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM reins_lock_count();
    PERFORM reins_lock_log();
    is_done := NOT EXISTS (
        SELECT FROM jsonb_to_recordset(document -> 'streams') s(id uuid, version bigint)
        WHERE s.version <> coalesce((
            SELECT originator_version FROM reins_events
            WHERE originator_id = s.id ORDER BY originator_version DESC LIMIT 1
        ), 0)
    ) AND NOT EXISTS (
        SELECT FROM jsonb_to_recordset(document -> 'followed') f(id uuid, position bigint)
        JOIN reins_events ON originator_id = f.id AND notification_id > f.position
        WHERE notification_id <= (SELECT position FROM reins_count_position)
    );
    IF is_done THEN
        DELETE FROM reins_charges c USING jsonb_to_recordset(
            coalesce(document -> 'stray_charges', '[]') || coalesce(document -> 'charges', '[]')
        ) s(run_id uuid, quarter int, part int) WHERE (c.run_id, c.quarter, c.part) = (s.run_id, s.quarter, s.part);
        DELETE FROM reins_tombstones t
        USING jsonb_populate_recordset(NULL::reins_tombstones, document -> 'stray_tombstones') s
        WHERE (t.id, t.lowest, t.highest) = (s.id, s.lowest, s.highest);
        PERFORM reins_add_to_ledger(document);
        PERFORM reins_drop_strays(document);
        DELETE FROM reins_runs WHERE id = ANY (ARRAY(
            SELECT id FROM jsonb_to_recordset(document -> 'stray_runs') s(id uuid)
            UNION ALL SELECT id FROM jsonb_to_recordset(document -> 'runs') r(id uuid)
        ));
        DELETE FROM reins_work w USING jsonb_to_recordset(document -> 'stray_work') s(id uuid, slot text)
        WHERE w.stream_id = s.id AND w.slot = s.slot;
        DELETE FROM reins_stream_snapshots
        USING jsonb_to_recordset(document -> 'stray_snapshots') s(id uuid) WHERE originator_id = s.id;
        DELETE FROM reins_queue_pauses p
        USING jsonb_to_recordset(document -> 'stray_paused_queues') s(queue text) WHERE p.queue = s.queue;
        DELETE FROM reins_trails t
        USING jsonb_to_recordset(document -> 'stray_trails') s(run_id uuid, version bigint)
        WHERE t.run_id = s.run_id AND t.version = s.version;

        INSERT INTO reins_runs
        SELECT id, to_timestamp(created_at), to_timestamp(updated_at), transitions, cost_units,
            parent_id, name, version, definition_hash, idempotency_key, tags, status, step, error_type, tenant
        FROM jsonb_to_recordset(document -> 'runs') r(
            id uuid, created_at float8, updated_at float8, transitions bigint, cost_units bigint,
            parent_id uuid, name text, version text, definition_hash text, idempotency_key text,
            tags text, status text, step text, error_type text, tenant text
        );
        -- A user's open transaction may have taken a lost key, and must not keep the log locked.
        SET LOCAL lock_timeout = '1s';
        INSERT INTO reins_workflow_dispatch_keys
        SELECT DISTINCT ON (key) * FROM jsonb_to_recordset(document -> 'keys') k(key text, run_id uuid)
        ON CONFLICT (idempotency_key) DO UPDATE SET run_id = excluded.run_id;
        INSERT INTO reins_run_tags
        SELECT * FROM jsonb_to_recordset(document -> 'tags') t(tag text, value text, run_id uuid)
        ON CONFLICT DO NOTHING;
        INSERT INTO reins_work
        SELECT * FROM jsonb_to_recordset(document -> 'work') w(
            id uuid, since float8, due_at float8, priority int, slot text, lane text,
            seat bigint, width int, meter text, amount bigint
        )
        ON CONFLICT (stream_id, slot) DO UPDATE
        SET since = excluded.since, due_at = excluded.due_at, priority = excluded.priority, lane = excluded.lane,
            seat = excluded.seat, width = excluded.width, meter = excluded.meter, amount = excluded.amount;
        DELETE FROM reins_stopped_runs r
        USING jsonb_to_recordset(document -> 'stray_stopped_runs') s(run_id uuid) WHERE r.run_id = s.run_id;
        INSERT INTO reins_stopped_runs
        SELECT * FROM jsonb_to_recordset(document -> 'stopped_runs') s(run_id uuid, meter text)
        ON CONFLICT (run_id) DO UPDATE SET meter = excluded.meter;
        PERFORM reins_keep_places(document -> 'waiting_holds', document -> 'stray_waiting_holds');
        INSERT INTO reins_queue_pauses
        SELECT * FROM jsonb_to_recordset(document -> 'paused_queues') q(queue text) ON CONFLICT DO NOTHING;
        PERFORM reins_put_trails(document -> 'trails');

        DELETE FROM reins_sessions s USING jsonb_to_recordset(document -> 'stray_sessions') x(id uuid, run_id uuid)
        WHERE s.id = x.id AND s.run_id = x.run_id;
        DELETE FROM reins_receipts r USING jsonb_to_recordset(
            coalesce(document -> 'stray_receipts', '[]') || coalesce(document -> 'receipts', '[]')
        ) x(run_id uuid, token text) WHERE r.run_id = x.run_id AND r.token = x.token;
        PERFORM reins_put_sessions(document -> 'sessions'), reins_put_receipts(document -> 'receipts');
    END IF;
    COMMIT;
END $$;


-- The events are the bulk of it, and no commit touches them, so they go before the log is locked.
-- Any that are there afterwards were added meanwhile; too few mean that another purge came first.
-- With a position, damaged runs are among them. Writing those off counts as a correction.
CREATE OR REPLACE PROCEDURE reins_try_purge(document jsonb, INOUT is_done boolean)
LANGUAGE plpgsql AS $$
DECLARE
    ids uuid[];
    expected bigint;
    deleted bigint;
BEGIN
    IF document ? 'position' THEN
        is_done := (reins_lock_count()).corrections = (document #>> '{position,0,corrections}')::bigint;
        IF NOT is_done THEN RETURN; END IF;
        UPDATE reins_count_position SET corrections = corrections + 1;
        DELETE FROM reins_trails t
        USING jsonb_to_recordset(document -> 'stray_trails') s(run_id uuid) WHERE t.run_id = s.run_id;
    END IF;

    SELECT array_agg(id), sum(events) INTO ids, expected
    FROM jsonb_to_recordset(document -> 'streams') s(id uuid, events bigint);
    DELETE FROM reins_events WHERE originator_id = ANY (ids);
    GET DIAGNOSTICS deleted = ROW_COUNT;

    PERFORM reins_lock_log();
    is_done := deleted IS NOT DISTINCT FROM expected AND NOT EXISTS (
        SELECT FROM unnest(ids) id, LATERAL (SELECT FROM reins_events WHERE originator_id = id LIMIT 1) e
    );
    IF NOT is_done THEN
        ROLLBACK;
        RETURN;
    END IF;
    PERFORM reins_drop_strays(document);
    IF document ? 'position' THEN
        PERFORM reins_add_amounts(document -> 'amounts'), pg_notify('reins_work', '');
        WITH told AS (
            DELETE FROM reins_watches
            USING jsonb_to_recordset(document -> 'ended_runs') e(id uuid, slot text, now float8)
            WHERE run_id = e.id RETURNING watcher_id, priority, seat, e.slot, e.now
        )
        INSERT INTO reins_work SELECT watcher_id, now, NULL, priority, slot, '', seat FROM told
        ON CONFLICT DO NOTHING;
    END IF;
    DELETE FROM reins_stream_snapshots WHERE originator_id = ANY (ids);
    DELETE FROM reins_runs WHERE id = ANY (ids);
    DELETE FROM reins_charges WHERE run_id = ANY (ids);
    DELETE FROM reins_tombstones WHERE id = ANY (ids);
    DELETE FROM reins_meters
    WHERE name = ANY (ARRAY(SELECT meter FROM jsonb_to_recordset(document -> 'stray_meters') s(meter text)));
    PERFORM reins_add_to_ledger(document);
    DELETE FROM reins_work WHERE stream_id = ANY (ids);
    DELETE FROM reins_waiting_holds WHERE run_id = ANY (ids);
    DELETE FROM reins_inbox WHERE stream_id = ANY (ids);
    DELETE FROM reins_stream_turns WHERE stream_id = ANY (ids);
    PERFORM reins_erase_chunks(ids);
    DELETE FROM reins_receipts WHERE run_id = ANY (ids);
    DELETE FROM reins_mailbox WHERE unread_by = ANY (ids);
    WITH freed AS (DELETE FROM reins_sessions WHERE run_id = ANY (ids) RETURNING id)
    DELETE FROM reins_mailbox USING freed WHERE session_id = freed.id AND unread_by IS NULL;
    DELETE FROM reins_stopped_runs WHERE run_id = ANY (ids);
    INSERT INTO reins_events (originator_id, originator_version, topic, state)
    SELECT stream_id, version, topic, decode(state, 'hex')
    FROM jsonb_to_recordset(document -> 'tombstone') t(stream_id uuid, version bigint, topic text, state text);
    COMMIT;
END $$;


-- Drop what belongs to no run, and no longer bears on any: a schedule's earlier ticks, starts that
-- have left their rate's window, and meters that count nothing.
CREATE OR REPLACE PROCEDURE reins_try_tidy(document jsonb, INOUT is_done boolean)
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM reins_events USING jsonb_to_recordset(document -> 'ticks') t(id uuid, version bigint)
    WHERE originator_id = t.id AND originator_version < t.version;
    IF document ? 'idle_limits' THEN
        PERFORM reins_lock_log();
        DELETE FROM reins_permits p USING jsonb_to_recordset(document -> 'idle_limits') i(meter text, now float8)
        WHERE p.meter = i.meter AND p.expires_at <= i.now;
        DELETE FROM reins_meters m USING jsonb_to_recordset(document -> 'idle_limits') i(meter text)
        WHERE m.name = i.meter AND ceiling IS NULL AND spent = 0 AND reserved = 0 AND held = 0;
    END IF;
    is_done := true;
    COMMIT;
END $$;
