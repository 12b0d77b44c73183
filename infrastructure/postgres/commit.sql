-- Committing a batch. `database/writes.py` describes its sections.
--
-- The functions pin their plans to the indexes. Plans are cached for a connection's life, and one
-- made while a table was nearly empty would go on scanning it after it had grown. Given a join on a
-- plain `=`, such a plan would walk the whole of an index instead, so ours say `= ANY (ARRAY[x])`.
-- A partial index tempts it even then, so that is reached by a loop or a subquery.

-- A key that a user's open transaction has inserted would keep the whole batch waiting. So all
-- are taken at once, or else the first that cannot be is objected to.
CREATE OR REPLACE FUNCTION reins_take_keys(keys jsonb) RETURNS jsonb
LANGUAGE plpgsql SET lock_timeout = '3ms' AS $$
DECLARE
    wanted record;
BEGIN
    BEGIN
        INSERT INTO reins_workflow_dispatch_keys SELECT * FROM jsonb_to_recordset(keys) k(key text, run_id uuid);
        RETURN '[]';
    EXCEPTION WHEN lock_not_available OR unique_violation THEN
        NULL;
    END;
    BEGIN
        FOR wanted IN SELECT * FROM jsonb_to_recordset(keys) k(key text, run_id uuid) LOOP
            INSERT INTO reins_workflow_dispatch_keys VALUES (wanted.key, wanted.run_id);
        END LOOP;
        RETURN '[]';
    EXCEPTION WHEN lock_not_available OR unique_violation THEN
        RETURN jsonb_build_array(jsonb_build_array('key', wanted.key));
    END;
END $$;


-- The rarer changes to shared budgets. Says whether it made work due.
CREATE OR REPLACE FUNCTION reins_apply_budgets(batch jsonb, now float8) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    t record;
BEGIN
    FOR t IN SELECT * FROM jsonb_to_recordset(batch -> 'templates') r(
        meter text, prefix text, ceiling bigint, per text, timezone text, period_ends_at float8, warn_at float8
    ) LOOP
        UPDATE reins_meters m SET per = t.per, timezone = t.timezone,
            warn_at = t.warn_at, template = t.meter,
            period_ends_at = CASE WHEN (m.per, m.timezone) = (t.per, t.timezone)
                THEN greatest(m.period_ends_at, t.period_ends_at) ELSE t.period_ends_at END,
            ceiling = t.ceiling + CASE WHEN m.period_ends_at <= now THEN 0 ELSE m.topped_up END,
            topped_up = CASE WHEN m.period_ends_at <= now THEN 0 ELSE m.topped_up END,
            spent = CASE WHEN m.period_ends_at <= now THEN 0 ELSE m.spent END
        WHERE m.name >= t.prefix AND starts_with(m.name, t.prefix)
            AND (m.ceiling IS NULL OR length(m.template) <= length(t.meter));
        UPDATE reins_waitlists SET due_at = least(due_at, now), looker = NULL
        WHERE meter >= t.prefix AND starts_with(meter, t.prefix);
    END LOOP;

    DELETE FROM reins_stopped_runs s
    USING jsonb_to_recordset(batch -> 'continued_runs') c(run_id uuid) WHERE s.run_id = ANY (ARRAY[c.run_id]);
    INSERT INTO reins_stopped_runs
    SELECT * FROM jsonb_to_recordset(batch -> 'stopped_runs') s(run_id uuid, meter text)
    ON CONFLICT (run_id) DO UPDATE SET meter = excluded.meter;

    FOR t IN SELECT * FROM jsonb_to_recordset(batch -> 'top_ups') r(meter text, cost_units bigint, slot text, seat bigint) LOOP
        UPDATE reins_meters SET ceiling = ceiling + t.cost_units, topped_up = topped_up + t.cost_units
        WHERE name = t.meter;
        UPDATE reins_waitlists SET due_at = least(due_at, now), looker = NULL WHERE meter = t.meter;
        INSERT INTO reins_work (stream_id, since, priority, slot, lane, seat)
        SELECT run_id, now, 0, t.slot, '', t.seat FROM reins_stopped_runs WHERE meter IN (t.meter, '')
        ON CONFLICT DO NOTHING;
    END LOOP;

    INSERT INTO reins_work (stream_id, since, priority, slot, lane)
    SELECT s.run_id, now, 0, s.slot, ''
    FROM jsonb_to_recordset(batch -> 'stopped_runs') s(run_id uuid, meter text, allowed bigint, slot text)
    JOIN reins_meters m ON m.name = ANY (ARRAY[s.meter])
    WHERE m.topped_up > 0 AND m.ceiling > s.allowed AND coalesce(m.period_ends_at > now, true)
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;


CREATE OR REPLACE FUNCTION reins_keep_places(kept jsonb, ended jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM reins_waiting_holds w
    USING jsonb_to_recordset(ended) e(run_id uuid, number bigint, meter text)
    -- Not `=`, or it might go through all the holds on the meter.
    WHERE w.run_id = ANY (ARRAY[e.run_id]) AND w.number = e.number AND w.meter IS NOT DISTINCT FROM e.meter;
    INSERT INTO reins_waiting_holds
    SELECT * FROM jsonb_populate_recordset(NULL::reins_waiting_holds, kept)
    ON CONFLICT (run_id, number, meter) DO UPDATE
    SET asked_at = excluded.asked_at, token = excluded.token, amount = excluded.amount, own = excluded.own,
        has_spent = excluded.has_spent, waits_for = excluded.waits_for, kept_free = excluded.kept_free;
END $$;


-- `has_woken` says that it made work due which the batch's own notices do not announce.
CREATE OR REPLACE FUNCTION reins_apply_batch(batch jsonb, bodies bytea, now float8, OUT objections jsonb, OUT has_woken boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    paused text;
BEGIN
    objections := to_jsonb(ARRAY(
        SELECT ARRAY['stream', s.id::text]
        FROM jsonb_to_recordset(batch -> 'streams') s(id uuid, version bigint, turn text)
        WHERE s.version <> coalesce((
            SELECT originator_version FROM reins_events
            WHERE originator_id = s.id ORDER BY originator_version DESC LIMIT 1
        ), 0) OR (SELECT until > now AND holder IS DISTINCT FROM s.turn FROM reins_stream_turns WHERE stream_id = s.id)
    ));

    IF batch ? 'keys' THEN
        objections := objections || to_jsonb(ARRAY(
            SELECT ARRAY['key', k.key] FROM jsonb_to_recordset(batch -> 'keys') k(key text)
            WHERE (SELECT true FROM reins_workflow_dispatch_keys WHERE idempotency_key = k.key)
        ));
    END IF;

    IF batch ? 'open_queues' THEN
        FOR paused IN SELECT queue FROM reins_queue_pauses LOOP
            IF batch -> 'open_queues' @> jsonb_build_array(jsonb_build_object('queue', paused)) THEN
                objections := objections || jsonb_build_array(ARRAY['queue', paused]);
            END IF;
        END LOOP;
    END IF;

    IF batch ? 'draws' THEN
        INSERT INTO reins_meters (name, ceiling, per, timezone, warn_at, template, period_ends_at)
        SELECT d.meter, t.ceiling, t.per, t.timezone, t.warn_at, t.name, CASE WHEN t.per IS NOT NULL THEN 0 END
        FROM jsonb_to_recordset(batch -> 'draws') d(meter text), LATERAL (
            SELECT * FROM reins_meters WHERE name > 'template:' AND name <= 'template:' || d.meter
                AND starts_with('template:' || d.meter, name)
            ORDER BY name DESC LIMIT 1
        ) t WHERE (SELECT name FROM reins_meters WHERE name = d.meter) IS NULL;

        IF batch -> 'new_periods' <> '[]' THEN
            UPDATE reins_meters m
            SET spent = 0, ceiling = m.ceiling - m.topped_up, topped_up = 0, period_ends_at = p.period_ends_at
            FROM jsonb_to_recordset(batch -> 'new_periods') p(per text, timezone text, period_ends_at float8)
            WHERE m.name = ANY (ARRAY(SELECT d ->> 'meter' FROM jsonb_array_elements(batch -> 'draws') d))
                AND m.period_ends_at <= now AND (m.per, m.timezone) = (p.per, p.timezone);
        END IF;

        SELECT objections || coalesce(jsonb_agg(jsonb_build_array(
            CASE WHEN m.period_ends_at <= now THEN 'period' ELSE 'meter' END, d.meter
        )), '[]') INTO objections
        FROM jsonb_to_recordset(batch -> 'draws') d(meter text, must_fit bigint, ceiling bigint)
        LEFT JOIN reins_meters m ON m.name = ANY (ARRAY[d.meter])
        WHERE m.period_ends_at <= now OR coalesce(d.ceiling, m.ceiling) < d.must_fit
            + coalesce(m.spent + m.reserved + m.held, 0)
            + (SELECT coalesce(sum(count), 0) FROM reins_permits WHERE meter = d.meter AND expires_at > now);
    END IF;

    IF batch ? 'premises' THEN
        objections := objections || to_jsonb(ARRAY(
            SELECT ARRAY['premise', p.meter]
            FROM jsonb_to_recordset(batch -> 'premises') p(
                meter text, ceiling bigint, period_ends_at float8, "least" bigint, most bigint
            ) JOIN reins_meters m ON m.name = ANY (ARRAY[p.meter])
            WHERE m.spent NOT BETWEEN p."least" AND p.most
                OR (m.ceiling, m.period_ends_at) IS DISTINCT FROM (p.ceiling, p.period_ends_at)
        ));
    END IF;

    IF batch ?| ARRAY['holders', 'freed_sessions'] THEN
        objections := objections || reins_session_objections(batch, now);
    END IF;

    IF objections = '[]' AND batch ? 'keys' THEN
        objections := reins_take_keys(batch -> 'keys');
    END IF;

    IF objections <> '[]' THEN
        INSERT INTO reins_stream_turns AS t
        SELECT s.id, s.turn, s.turn_until
        FROM jsonb_to_recordset(batch -> 'streams') s(id uuid, turn text, turn_until float8)
        WHERE s.turn IS NOT NULL AND objections @> jsonb_build_array(jsonb_build_array('stream', s.id))
        ON CONFLICT (stream_id) DO UPDATE SET holder = excluded.holder, until = excluded.until
        WHERE t.until <= now;
        RETURN;
    END IF;

    INSERT INTO reins_events (originator_id, originator_version, topic, state)
    SELECT id, version, topic, substring(bodies FROM start FOR length)
    FROM jsonb_to_recordset(batch -> 'events') e(id uuid, version bigint, topic text, start int, length int);

    IF batch ? 'snapshots' THEN
        INSERT INTO reins_stream_snapshots
        SELECT id, version, topic, substring(bodies FROM start FOR length)
        FROM jsonb_to_recordset(batch -> 'snapshots') s(id uuid, version bigint, topic text, start int, length int)
        ON CONFLICT (originator_id) DO UPDATE
        SET originator_version = excluded.originator_version, topic = excluded.topic, state = excluded.state;
    END IF;

    IF batch ? 'ended_turns' THEN
        DELETE FROM reins_stream_turns
        USING jsonb_to_recordset(batch -> 'ended_turns') t(id uuid) WHERE stream_id = ANY (ARRAY[t.id]);
    END IF;

    IF batch ? 'absorbed' THEN
        DELETE FROM reins_inbox USING jsonb_to_recordset(batch -> 'absorbed') a(id uuid, number bigint)
        WHERE stream_id = ANY (ARRAY[a.id]) AND reins_inbox.number = a.number;
    END IF;

    IF batch ? 'new_runs' THEN
        INSERT INTO reins_runs
        SELECT id, to_timestamp(created_at), to_timestamp(updated_at), transitions, cost_units,
            parent_id, name, version, definition_hash, idempotency_key, tags, status, step, error_type, tenant
        FROM jsonb_to_recordset(batch -> 'new_runs') r(
            id uuid, created_at float8, updated_at float8, transitions bigint, cost_units bigint,
            parent_id uuid, name text, version text, definition_hash text, idempotency_key text,
            tags text, status text, step text, error_type text, tenant text
        );
    END IF;

    IF batch ? 'tags' THEN
        INSERT INTO reins_run_tags
        SELECT * FROM jsonb_to_recordset(batch -> 'tags') t(tag text, value text, run_id uuid);
    END IF;

    IF batch ? 'changed_runs' THEN
        UPDATE reins_runs SET updated_at = to_timestamp(r.updated_at), transitions = r.transitions,
            cost_units = r.cost_units, status = r.status, step = r.step, error_type = r.error_type
        FROM jsonb_to_recordset(batch -> 'changed_runs') r(
            id uuid, updated_at float8, transitions bigint, cost_units bigint,
            status text, step text, error_type text
        ) WHERE reins_runs.id = ANY (ARRAY[r.id]);
    END IF;

    IF batch ? 'done_work' THEN
        DELETE FROM reins_work w USING jsonb_to_recordset(batch -> 'done_work') d(id uuid, slot text)
        WHERE w.stream_id = ANY (ARRAY[d.id]) AND w.slot = d.slot;
    END IF;

    IF batch ? 'work' THEN
        INSERT INTO reins_work
        SELECT * FROM jsonb_to_recordset(batch -> 'work') w(
            id uuid, since float8, due_at float8, priority int, slot text, lane text,
            seat bigint, width int, meter text, amount bigint
        )
        ON CONFLICT (stream_id, slot) DO UPDATE
        SET since = excluded.since, due_at = excluded.due_at, lane = excluded.lane,
            seat = excluded.seat, width = excluded.width, meter = excluded.meter, amount = excluded.amount;
    END IF;

    IF batch ?| ARRAY['mail', 'mail_waits', 'receipts', 'sessions', 'freed_sessions'] THEN
        has_woken := reins_apply_sessions(batch, bodies, now) OR has_woken;
    END IF;

    IF batch ? 'watches' THEN
        WITH watches AS (
            SELECT w.*, coalesce((
                SELECT status IN ('completed', 'failed', 'cancelled') FROM reins_runs WHERE id = w.run_id
            ), true) AS is_over
            FROM jsonb_to_recordset(batch -> 'watches') w(run_id uuid, watcher_id uuid, slot text, priority int, seat bigint)
        ), kept AS (
            INSERT INTO reins_watches SELECT run_id, watcher_id, priority, seat FROM watches WHERE NOT is_over
            ON CONFLICT DO NOTHING
        )
        INSERT INTO reins_work SELECT watcher_id, now, NULL, priority, slot, '', seat FROM watches WHERE is_over
        ON CONFLICT DO NOTHING;
        has_woken := has_woken OR FOUND;
    END IF;

    IF batch ? 'ended_runs' THEN
        WITH told AS (
            DELETE FROM reins_watches USING jsonb_to_recordset(batch -> 'ended_runs') e(id uuid, slot text)
            WHERE run_id = ANY (ARRAY[e.id]) RETURNING watcher_id, priority, seat, e.slot
        )
        INSERT INTO reins_work SELECT watcher_id, now, NULL, priority, slot, '', seat FROM told
        ON CONFLICT DO NOTHING;
        has_woken := has_woken OR FOUND;
    END IF;

    IF batch ? 'cancellations' THEN
        WITH RECURSIVE tree AS (
            SELECT r.id, r.status, c.slot, c.priority, c.seat
            FROM jsonb_to_recordset(batch -> 'cancellations')
                c(parent_id uuid, low uuid, high uuid, slot text, priority int, seat bigint), LATERAL (
                    SELECT id, status FROM reins_runs WHERE parent_id = c.parent_id AND id BETWEEN c.low AND c.high OFFSET 0
                ) r
            UNION ALL
            SELECT r.id, r.status, tree.slot, tree.priority, tree.seat
            FROM tree, LATERAL (SELECT id, status FROM reins_runs WHERE parent_id = tree.id OFFSET 0) r
        )
        INSERT INTO reins_work SELECT id, 0, NULL, priority, slot, '', seat FROM tree
        WHERE status NOT IN ('completed', 'failed', 'cancelled')
        ON CONFLICT DO NOTHING;
    END IF;

    IF batch ? 'ceilings' THEN
        INSERT INTO reins_meters AS m (name, ceiling, per, timezone, period_ends_at, warn_at)
        SELECT * FROM jsonb_to_recordset(batch -> 'ceilings')
            c(meter text, ceiling bigint, per text, timezone text, period_ends_at float8, warn_at float8)
        ON CONFLICT (name) DO UPDATE SET per = excluded.per, timezone = excluded.timezone,
            warn_at = excluded.warn_at, template = NULL,
            -- A setting that was decided before midnight must not take the meter back to that day.
            period_ends_at = CASE WHEN (m.per, m.timezone) = (excluded.per, excluded.timezone)
                THEN greatest(m.period_ends_at, excluded.period_ends_at) ELSE excluded.period_ends_at END,
            ceiling = excluded.ceiling + CASE WHEN m.period_ends_at <= now THEN 0 ELSE m.topped_up END,
            topped_up = CASE WHEN m.period_ends_at <= now THEN 0 ELSE m.topped_up END,
            spent = CASE WHEN m.period_ends_at <= now THEN 0 ELSE m.spent END;
    END IF;

    IF batch ? 'draws' THEN
        INSERT INTO reins_meters AS m (name, spent, reserved, held)
        SELECT * FROM jsonb_to_recordset(batch -> 'draws') d(meter text, spent bigint, reserved bigint, held bigint)
        ON CONFLICT (name) DO UPDATE SET spent = m.spent + excluded.spent,
            reserved = m.reserved + excluded.reserved, held = m.held + excluded.held;
    END IF;

    IF batch ?| ARRAY['templates', 'top_ups', 'stopped_runs', 'continued_runs'] THEN
        has_woken := reins_apply_budgets(batch, now) OR has_woken;
    END IF;

    IF batch ?| ARRAY['waiting_holds', 'ended_waits'] THEN
        PERFORM reins_keep_places(batch -> 'waiting_holds', batch -> 'ended_waits');
    END IF;

    IF batch ?| ARRAY['draws', 'ceilings', 'ended_waits'] THEN
        UPDATE reins_waitlists SET due_at = least(due_at, now), looker = NULL WHERE meter = ANY (ARRAY(
            SELECT meter FROM jsonb_to_recordset(batch -> 'draws')
                d(meter text, spent bigint, reserved bigint, held bigint, must_fit bigint)
            WHERE (spent, reserved, held) <> (0, 0, 0) OR must_fit > 0
            UNION ALL
            SELECT meter FROM jsonb_to_recordset(batch -> 'ceilings') c(meter text)
            UNION ALL
            SELECT meter FROM jsonb_to_recordset(batch -> 'ended_waits') e(meter text)
        ));
        has_woken := has_woken OR FOUND;
    END IF;

    IF batch ? 'wakes' THEN
        INSERT INTO reins_waitlists AS l (meter, due_at)
        SELECT meter, now + min(delay) FROM jsonb_to_recordset(batch -> 'wakes') w(meter text, delay float8)
        GROUP BY meter
        ON CONFLICT (meter) DO UPDATE SET due_at = least(l.due_at, excluded.due_at), looker = NULL;
    END IF;

    IF batch ? 'permits' THEN
        DELETE FROM reins_permits
        WHERE meter = ANY (ARRAY(SELECT p ->> 'meter' FROM jsonb_array_elements(batch -> 'permits') p))
            AND expires_at <= now;
        INSERT INTO reins_permits AS kept
        SELECT meter, expires_at, sum(count)
        FROM jsonb_to_recordset(batch -> 'permits') p(meter text, expires_at float8, count bigint)
        GROUP BY meter, expires_at
        ON CONFLICT (meter, expires_at) DO UPDATE SET count = kept.count + excluded.count;
    END IF;

    IF batch ? 'discarded' THEN
        PERFORM reins_discard(batch -> 'discarded');
    END IF;

    IF batch ?| ARRAY['paused_queues', 'resumed_queues'] THEN
        INSERT INTO reins_queue_pauses
        SELECT * FROM jsonb_to_recordset(batch -> 'paused_queues') q(queue text) ON CONFLICT DO NOTHING;
        DELETE FROM reins_queue_pauses p
        USING jsonb_to_recordset(batch -> 'resumed_queues') q(queue text) WHERE p.queue = q.queue;
    END IF;
END $$;


-- Because this ends in COMMIT, a client that freezes can never be left holding a lock.
-- NOTIFY locks the whole server until its transaction ends, so it gets one with nothing to flush.
CREATE OR REPLACE PROCEDURE reins_commit(
    batch jsonb, bodies bytea, subjects int[], now float8, INOUT objections jsonb
) LANGUAGE plpgsql AS $$
DECLARE
    applied record;
    ignored text;
BEGIN
    ignored := reins_lock(subjects);
    applied := reins_apply_batch(batch, bodies, now);
    objections := applied.objections;
    COMMIT;
    IF objections = '[]' AND (applied.has_woken OR batch ? 'notices') THEN
        IF applied.has_woken THEN ignored := pg_notify('reins_work', ''); END IF;
        PERFORM pg_notify(channel, message)
        FROM jsonb_to_recordset(batch -> 'notices') n(channel text, message text);
        COMMIT;
    END IF;
END $$;
