-- The commonest writes that have no batch to share the cost of `reins_commit` with. These cost the
-- server about half as much. `lone_commits.py` says which writes they take.

-- One new run, and nothing else.
CREATE OR REPLACE PROCEDURE reins_dispatch(
    run uuid, key text, body bytea, at float8, workflow text, label text, digest text,
    run_status text, first_step text, first_slot text, first_lane text, urgency int, whose text,
    its_seat bigint, INOUT objection text
) LANGUAGE plpgsql AS $$
DECLARE
    ignored text;
BEGIN
    ignored := reins_lock('{}');
    ignored := set_config('lock_timeout', '3ms', true);
    BEGIN
        IF key IS NOT NULL THEN
            INSERT INTO reins_workflow_dispatch_keys VALUES (key, run) ON CONFLICT DO NOTHING;
            IF NOT FOUND THEN objection := 'key'; RETURN; END IF;
        END IF;
    EXCEPTION WHEN lock_not_available THEN
        objection := 'key';
        RETURN;
    END;
    ignored := set_config('lock_timeout', '0', true);
    INSERT INTO reins_runs VALUES (
        run, to_timestamp(at), to_timestamp(at), 0, 0, NULL, workflow, label, digest, key, NULL, run_status, first_step,
        NULL, whose
    );
    INSERT INTO reins_work VALUES (run, at, NULL, urgency, first_slot, first_lane, its_seat);
    INSERT INTO reins_events (originator_id, originator_version, topic, state)
    VALUES (run, 1, 'reins:Dispatched', body);
    COMMIT;
    ignored := pg_notify('reins_work', '');
    COMMIT;
END $$;


-- One run that opens an attempt, goes from one to the next, or ends. If any condition is in doubt
-- it does nothing, and leaves `reins_commit` to say which.
CREATE OR REPLACE PROCEDURE reins_step(
    run uuid, seen bigint, kind text, body bytea, second_kind text, second_body bytea,
    at float8, steps bigint, spent bigint, run_status text, next_step text, error text, on_queue text,
    done_slot text, lease text, lease_until float8, urgency int, its_seat bigint, ended_slot text,
    subject int, now float8, INOUT is_done boolean
) LANGUAGE plpgsql AS $$
DECLARE
    ignored text;
    has_woken boolean;
BEGIN
    ignored := set_config('enable_seqscan', 'off', true);
    ignored := reins_lock(ARRAY[subject]);
    INSERT INTO reins_events (originator_id, originator_version, topic, state)
    SELECT run, seen + 1, kind, body
    WHERE seen = (
        SELECT originator_version FROM reins_events
        WHERE originator_id = run ORDER BY originator_version DESC LIMIT 1
    ) AND NOT EXISTS (SELECT FROM reins_stream_turns WHERE stream_id = run AND until > now)
        AND NOT EXISTS (SELECT FROM reins_queue_pauses WHERE queue = on_queue);
    is_done := FOUND;
    IF is_done THEN
        UPDATE reins_runs SET updated_at = to_timestamp(at), transitions = steps, cost_units = spent,
            status = run_status, step = next_step, error_type = error
        WHERE id = run;
        IF second_kind IS NOT NULL THEN
            INSERT INTO reins_events (originator_id, originator_version, topic, state)
            VALUES (run, seen + 2, second_kind, second_body);
        END IF;
        IF done_slot IS NOT NULL THEN
            DELETE FROM reins_work WHERE stream_id = run AND slot = done_slot;
        END IF;
        IF lease IS NOT NULL THEN
            INSERT INTO reins_work VALUES (run, lease_until, lease_until, urgency, lease, '', its_seat)
            ON CONFLICT (stream_id, slot) DO UPDATE SET since = lease_until, due_at = lease_until;
        END IF;
        IF ended_slot IS NOT NULL THEN
            WITH told AS (DELETE FROM reins_watches WHERE run_id = run RETURNING *)
            INSERT INTO reins_work SELECT watcher_id, now, NULL, priority, ended_slot, '', seat FROM told
            ON CONFLICT DO NOTHING;
            has_woken := FOUND;
        END IF;
    END IF;
    COMMIT;
    IF is_done AND ended_slot IS NOT NULL THEN
        ignored := pg_notify('reins_ended', run::text);
        IF has_woken THEN ignored := pg_notify('reins_work', ''); END IF;
        COMMIT;
    END IF;
END $$;


-- One signal to a session that has a run. It treats a doubt as `reins_step` does.
CREATE OR REPLACE PROCEDURE reins_mail(
    session uuid, holder uuid, seen_models text, sent_token text, sent_name text, first_run uuid, sent bytea,
    mail_slot text, subject int, now float8, INOUT is_done boolean
) LANGUAGE plpgsql AS $$
DECLARE
    ignored text;
    has_woken boolean;
BEGIN
    ignored := set_config('enable_seqscan', 'off', true);
    ignored := reins_lock(ARRAY[subject]);
    INSERT INTO reins_mailbox (session_id, token, name, given_to, body)
    SELECT session, sent_token, sent_name, first_run, sent FROM reins_sessions
    WHERE id = session AND run_id = holder AND is_stopped = 0 AND models = coalesce(seen_models, models)
        AND NOT EXISTS (SELECT FROM reins_inbox WHERE stream_id = session)
        AND NOT EXISTS (SELECT FROM reins_receipts WHERE session_id = session AND token = sent_token)
    ON CONFLICT DO NOTHING;
    is_done := FOUND;
    IF is_done THEN
        INSERT INTO reins_work (stream_id, since, priority, slot, lane, seat)
        SELECT holder, now, priority, mail_slot, '', seat FROM reins_sessions WHERE id = session
        ON CONFLICT DO NOTHING;
        has_woken := FOUND;
    END IF;
    COMMIT;
    IF has_woken THEN
        ignored := pg_notify('reins_work', '');
        COMMIT;
    END IF;
END $$;
