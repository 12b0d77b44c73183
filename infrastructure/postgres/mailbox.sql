-- Sessions, their mailboxes and receipts. `projections/session_table.py` describes the sections.
--
-- The reads are functions so that their plans are pinned to the indexes, as `commit.sql` explains:
-- a mailbox is mostly empty, and then suddenly long.

CREATE OR REPLACE FUNCTION reins_session_objections(batch jsonb, now float8) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT ARRAY['session', h.id::text]
        FROM jsonb_to_recordset(batch -> 'holders') h(id uuid, run_id uuid, models text)
        LEFT JOIN reins_sessions s ON s.id = ANY (ARRAY[h.id])
        WHERE h.run_id IS DISTINCT FROM s.run_id OR h.models IS NOT NULL AND (
            h.models <> s.models OR s.is_stopped = 1 OR (SELECT true FROM reins_inbox WHERE stream_id = h.id LIMIT 1)
        )
        UNION ALL
        SELECT ARRAY['session', m.id::text] FROM jsonb_to_recordset(batch -> 'mail') m(id uuid, token text)
        WHERE (SELECT true FROM reins_mailbox WHERE token = m.token AND session_id = m.id)
            OR (SELECT true FROM reins_receipts WHERE session_id = m.id AND token = m.token LIMIT 1)
        UNION ALL
        SELECT ARRAY['session', f.id::text] FROM jsonb_to_recordset(batch -> 'first_runs') f(id uuid, run_id uuid)
        WHERE (SELECT until > now AND run_id <> f.run_id FROM reins_reserved_runs WHERE session_id = f.id)
        UNION ALL
        SELECT ARRAY['session', f.id::text]
        FROM jsonb_to_recordset(batch -> 'freed_sessions') f(id uuid, must_be_empty boolean, taken int)
        WHERE f.must_be_empty AND (
            SELECT true FROM reins_mailbox WHERE session_id = f.id AND unread_by IS NULL AND number > 0
            ORDER BY number OFFSET f.taken LIMIT 1
        )
    ));
END $$;


CREATE OR REPLACE FUNCTION reins_put_receipts(receipts jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO reins_receipts AS r SELECT * FROM jsonb_populate_recordset(NULL::reins_receipts, receipts)
    ON CONFLICT (run_id, token) DO UPDATE SET given_to = coalesce(excluded.given_to, r.given_to),
        after_visit = coalesce(excluded.after_visit, r.after_visit),
        closed_by = coalesce(excluded.closed_by, r.closed_by);
END $$;


CREATE OR REPLACE FUNCTION reins_put_sessions(sessions jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO reins_sessions SELECT * FROM jsonb_populate_recordset(NULL::reins_sessions, sessions)
    ON CONFLICT (id) DO UPDATE SET (run_id, terms, is_stopped, models, priority, seat)
        = (excluded.run_id, excluded.terms, excluded.is_stopped, excluded.models, excluded.priority, excluded.seat);
    UPDATE reins_mailbox SET unread_by = NULL
    WHERE unread_by = ANY (ARRAY(SELECT run_id FROM jsonb_to_recordset(sessions) s(run_id uuid)));
END $$;


-- Returns whether it made work due.
CREATE OR REPLACE FUNCTION reins_apply_sessions(batch jsonb, bodies bytea, now float8) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    freed record;
BEGIN
    IF batch ? 'mail' THEN
        INSERT INTO reins_mailbox (session_id, token, name, given_to, body)
        SELECT id, token, name, given_to, substring(bodies FROM start FOR length)
        FROM jsonb_to_recordset(batch -> 'mail') m(id uuid, token text, name text, given_to uuid, start int, length int);
    END IF;

    IF batch ? 'first_runs' THEN
        DELETE FROM reins_reserved_runs USING jsonb_to_recordset(batch -> 'first_runs') f(id uuid)
        WHERE session_id = ANY (ARRAY[f.id]);
    END IF;

    IF batch ? 'taken_mail' THEN
        DELETE FROM reins_mailbox m USING jsonb_to_recordset(batch -> 'taken_mail') t(id uuid, token text)
        WHERE m.token = ANY (ARRAY[t.token]) AND m.session_id = t.id;
    END IF;

    IF batch ? 'receipts' THEN PERFORM reins_put_receipts(batch -> 'receipts'); END IF;
    IF batch ? 'sessions' THEN PERFORM reins_put_sessions(batch -> 'sessions'); END IF;

    IF batch ? 'freed_sessions' THEN
        FOR freed IN SELECT * FROM jsonb_to_recordset(batch -> 'freed_sessions') f(id uuid, run_id uuid) LOOP
            DELETE FROM reins_sessions WHERE id = freed.id;
            UPDATE reins_mailbox SET unread_by = freed.run_id WHERE session_id = freed.id AND unread_by IS NULL;
        END LOOP;
    END IF;

    IF NOT batch ?| ARRAY['mail', 'mail_waits'] THEN RETURN false; END IF;
    INSERT INTO reins_work (stream_id, since, priority, slot, lane, seat)
    SELECT s.run_id, now, priority, slot, '', seat
    FROM jsonb_to_recordset(batch -> 'mail') m(id uuid, run_id uuid, slot text)
    JOIN reins_sessions s ON s.id = ANY (ARRAY[m.id]) WHERE m.run_id IS NOT NULL
    UNION ALL
    SELECT s.run_id, now, priority, slot, '', seat
    FROM jsonb_to_recordset(batch -> 'mail_waits') w(id uuid, slot text, names text, needed int)
    JOIN reins_sessions s ON s.id = ANY (ARRAY[w.id])
    WHERE needed <= (
        SELECT count((
            SELECT number FROM reins_mailbox WHERE session_id = w.id AND name = wanted AND unread_by IS NULL LIMIT 1
        )) FROM jsonb_array_elements_text(names::jsonb) wanted
    )
    ON CONFLICT DO NOTHING;
    RETURN FOUND;
END $$;


CREATE OR REPLACE FUNCTION reins_session(session uuid, sent_token text, sent_name text)
RETURNS TABLE (a text, b text, c int, d text, e int, f bigint, g text, h boolean, i boolean, j text, k float8)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT s.run_id::text, s.terms, s.is_stopped, s.models, s.priority, s.seat, coalesce(
        (SELECT given_to FROM reins_mailbox WHERE token = sent_token AND session_id = session),
        (SELECT coalesce(given_to, run_id) FROM reins_receipts WHERE session_id = session AND token = sent_token LIMIT 1)
    )::text,
    EXISTS (SELECT FROM reins_inbox WHERE stream_id = session),
    EXISTS (SELECT FROM reins_mailbox WHERE session_id = session AND name = sent_name AND unread_by IS NULL),
    r.run_id::text, coalesce(r.until, 0)
    FROM (SELECT) one LEFT JOIN reins_sessions s ON s.id = session
    LEFT JOIN reins_reserved_runs r ON r.session_id = session;
END $$;


-- Commits that could start the session's run wait meanwhile. What rollbacks left goes after a day.
CREATE OR REPLACE FUNCTION reins_reserve_run(session uuid, subject int, proposed uuid, lapsed_at float8, good_until float8)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    reserved uuid;
BEGIN
    PERFORM reins_lock(ARRAY[subject]);
    SELECT run_id INTO reserved FROM reins_sessions WHERE id = session;
    IF FOUND THEN RETURN reserved; END IF;
    INSERT INTO reins_reserved_runs AS r VALUES (session, proposed, good_until)
    ON CONFLICT (session_id) DO UPDATE SET (run_id, until) = (proposed, good_until) WHERE r.until < lapsed_at;
    DELETE FROM reins_reserved_runs WHERE session_id = ANY (ARRAY(
        SELECT session_id FROM reins_reserved_runs r WHERE until < good_until - 86400
            AND NOT EXISTS (SELECT FROM reins_inbox WHERE stream_id = r.session_id)
        ORDER BY until LIMIT 10 FOR UPDATE SKIP LOCKED
    ));
    RETURN (SELECT run_id FROM reins_reserved_runs WHERE session_id = session);
END $$;


CREATE OR REPLACE FUNCTION reins_oldest_mail(session uuid, most int) RETURNS TABLE (a text, b bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT token::text, body FROM reins_mailbox
    WHERE session_id = session AND unread_by IS NULL AND number > 0 ORDER BY number LIMIT most;
END $$;


CREATE OR REPLACE FUNCTION reins_oldest_mail_by_name(session uuid, after jsonb)
RETURNS TABLE (a bigint, b bytea, c boolean)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT m.number, m.body, EXISTS (
        SELECT FROM reins_mailbox WHERE session_id = session AND number > m.number AND unread_by IS NULL AND number > 0
    ) FROM jsonb_each_text(after) wanted, LATERAL (
        SELECT number, body FROM reins_mailbox
        WHERE session_id = session AND name = wanted.key AND number > wanted.value::bigint AND unread_by IS NULL
        ORDER BY number LIMIT 1
    ) m;
END $$;


-- For a claim: the oldest signal that waits for each run that was taken for its mail, if it is small.
CREATE OR REPLACE FUNCTION reins_next_mail(taken jsonb) RETURNS jsonb
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off
SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN to_jsonb(ARRAY(
        SELECT jsonb_build_array(s.run_id, (
            SELECT originator_version FROM reins_events
            WHERE originator_id = s.run_id ORDER BY originator_version DESC LIMIT 1
        ), m.number, encode(m.body, 'hex'), m.next IS NULL)
        FROM jsonb_array_elements(taken) t JOIN reins_sessions s ON s.run_id = ANY (ARRAY[(t ->> 0)::uuid]), LATERAL (
            SELECT number, body, lead(number) OVER (ORDER BY number) AS next FROM reins_mailbox
            WHERE session_id = s.id AND unread_by IS NULL AND number > 0 ORDER BY number LIMIT 1
        ) m WHERE t ->> 1 = 'mail' AND length(m.body) <= 4096
    ));
END $$;


CREATE OR REPLACE FUNCTION reins_receipt(addressee uuid, wanted text)
RETURNS TABLE (a text, b text, c text, d bigint, e bigint, f bigint, g text, h bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off
SET enable_mergejoin = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT place, p.run_id::text, (SELECT status::text FROM reins_runs WHERE id = p.run_id),
        (SELECT max(originator_version) FROM reins_events WHERE originator_id = p.run_id),
        p.after_visit, p.closed_by, closing.topic, closing.state
    FROM (
        SELECT 'history' AS place, run_id, after_visit, closed_by FROM reins_receipts
        WHERE session_id = addressee AND token = wanted
        UNION ALL
        SELECT 'history', run_id, after_visit, closed_by FROM reins_receipts
        WHERE run_id = addressee AND token = wanted
        UNION ALL
        SELECT 'mailbox', coalesce(unread_by, (SELECT run_id FROM reins_sessions WHERE id = addressee)), NULL, NULL
        FROM reins_mailbox WHERE token = wanted AND session_id = addressee
        UNION ALL
        SELECT 'inbox', NULL, NULL, NULL WHERE EXISTS (SELECT FROM reins_inbox WHERE stream_id = addressee)
        UNION ALL
        SELECT 'run', id, NULL, NULL FROM reins_runs WHERE id = addressee
    ) p LEFT JOIN reins_events closing ON originator_id = ANY (ARRAY[p.run_id]) AND originator_version = p.closed_by;
END $$;
