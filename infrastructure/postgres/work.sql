-- Claiming work, keeping leases, and loading streams. Claims and leases may be forgotten in a
-- crash, since the streams fence every result, so they do not wait for the disk. Nor do they ever
-- wait for a commit, so they cannot deadlock with one.
--
-- `database/claims.py` describes a claim. A parked lane's name begins with '~', so it sorts last.
-- The functions that `reins_take` calls rely on its settings for their plans.

-- The next seat that has work, going down, in any of the lanes.
CREATE OR REPLACE FUNCTION reins_next_seat(lanes text[], level int, after bigint, low bigint, high bigint)
RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (
        SELECT max(w.seat) FROM unnest(lanes) l(lane), LATERAL (
            SELECT seat FROM reins_work
            WHERE lane = l.lane AND due_at IS NULL AND priority = level AND seat < after
                AND coalesce(amount, 0) BETWEEN low AND high
            ORDER BY seat DESC LIMIT 1
        ) w
    );
END $$;


-- The seat of a lane's front, given its highest seat. It is -1 if several have work there.
CREATE OR REPLACE FUNCTION reins_whose(lane text, level int, top bigint) RETURNS bigint
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN top > 0 AND reins_next_seat(ARRAY[lane], level, top, 0, 1::bigint << 62) IS NOT NULL
        THEN -1 ELSE top END
$$;


-- Claims that go round the seats take turns, so that each begins where the last one stopped.
CREATE OR REPLACE FUNCTION reins_lock_rotations() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(1919248750, 'reins_rotations'::regclass::oid::int)
$$;


-- Hide work for so many slots: by priority, then seat by seat, then oldest first. Where several
-- tenants share the slots, a row counts for as many as it has tasks to start.
CREATE OR REPLACE FUNCTION reins_take_in_turn(
    lanes text[], slots int, whose text, which text, low bigint, high bigint, until float8
) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    claimed jsonb := '[]';
    below bigint := 1::bigint << 62;
    level int;
    top bigint;
    at_level text[];
    seats bigint[];
    last_seat bigint;
    widest int;
    more jsonb;
    given int;
    ignored text;
BEGIN
    WHILE slots > 0 LOOP
        SELECT w.priority, max(w.seat), array_agg(l.lane) INTO level, top, at_level
        FROM unnest(lanes) l(lane), LATERAL (
            SELECT priority, seat FROM reins_work
            WHERE lane = l.lane AND due_at IS NULL AND priority < below
                AND coalesce(amount, 0) BETWEEN low AND high
            ORDER BY priority DESC, seat DESC LIMIT 1
        ) w GROUP BY w.priority ORDER BY w.priority DESC LIMIT 1;
        EXIT WHEN NOT FOUND;

        IF top = 0 OR reins_next_seat(at_level, level, top, low, high) IS NULL THEN
            seats := ARRAY[top];
            widest := 1;
            below := level;
        ELSE
            ignored := reins_lock_rotations();
            SELECT seat INTO last_seat FROM reins_rotations WHERE owner = whose AND lane = which AND priority = level;
            seats := '{}';
            widest := slots;
            WHILE cardinality(seats) < slots LOOP
                last_seat := coalesce(reins_next_seat(at_level, level, last_seat, low, high), top);
                EXIT WHEN last_seat = ANY (seats);
                seats := seats || last_seat;
            END LOOP;
            INSERT INTO reins_rotations VALUES (whose, which, level, seats[(slots - 1) % cardinality(seats) + 1])
            ON CONFLICT (owner, lane, priority) DO UPDATE SET seat = excluded.seat;
        END IF;

        WITH candidates AS MATERIALIZED (
            SELECT w.*, s.share, sum(w.most) OVER (PARTITION BY s.seat ORDER BY w.since ROWS UNBOUNDED PRECEDING) - w.most AS ahead
            FROM (
                SELECT seat, (slots - place) / cardinality(seats) + 1 AS share
                FROM unnest(seats) WITH ORDINALITY s(seat, place)
            ) s, unnest(at_level) l(lane), LATERAL (
                SELECT stream_id, slot, since, least(width, widest) AS most FROM reins_work
                WHERE lane = l.lane AND due_at IS NULL AND priority = level AND seat = s.seat
                    AND coalesce(amount, 0) BETWEEN low AND high
                ORDER BY since LIMIT s.share FOR UPDATE SKIP LOCKED
            ) w
        ), taken AS (
            UPDATE reins_work w SET due_at = until FROM candidates c
            WHERE w.stream_id = ANY (ARRAY[c.stream_id]) AND w.slot = c.slot AND c.ahead < c.share
            RETURNING w.*, c.ahead, least(c.most, c.share - c.ahead) AS granted
        )
        SELECT sum(granted), jsonb_agg(
            jsonb_build_array(stream_id, slot, granted, priority, seat, granted < width, meter) ORDER BY ahead, since
        ) INTO given, more FROM taken;

        IF given IS NULL THEN
            below := level;
        ELSE
            claimed := claimed || more;
            slots := slots - given;
        END IF;
    END LOOP;
    RETURN claimed;
END $$;


-- Do what a worker concluded from its looks. A waitlist that is locked is being woken again.
CREATE OR REPLACE FUNCTION reins_end_looks(wanted jsonb, until float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    worker text := wanted ->> 'worker';
    r record;
    chosen jsonb;
    has_looked boolean;
BEGIN
    FOR r IN SELECT * FROM jsonb_to_recordset(wanted -> 'releases')
        r(meter text, parked text, lane text, number int, low bigint, high bigint, seat bigint, since float8)
    LOOP
        chosen := reins_take_in_turn(ARRAY[r.parked], r.number, r.meter, r.lane, r.low, r.high, until);
        UPDATE reins_work w
        SET due_at = NULL, lane = r.lane, seat = coalesce(r.seat, w.seat), since = coalesce(r.since, w.since)
        FROM jsonb_array_elements(chosen) c WHERE w.stream_id = ANY (ARRAY[(c ->> 0)::uuid]) AND w.slot = c ->> 1;
    END LOOP;

    FOR r IN SELECT * FROM jsonb_to_recordset(wanted -> 'looks') l(meter text, due_at float8, priority int, seat bigint)
    LOOP
        SELECT looker = worker INTO has_looked FROM reins_waitlists WHERE meter = r.meter FOR UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        IF has_looked AND r.priority IS NULL THEN
            DELETE FROM reins_waitlists WHERE meter = r.meter;
            IF EXISTS (SELECT FROM reins_rotations WHERE owner = r.meter) THEN
                PERFORM reins_lock_rotations();
                DELETE FROM reins_rotations WHERE owner = r.meter;
            END IF;
        ELSE
            UPDATE reins_waitlists SET priority = r.priority, seat = r.seat,
                due_at = CASE WHEN has_looked THEN r.due_at ELSE due_at END, looker = nullif(looker, worker)
            WHERE meter = r.meter;
        END IF;
    END LOOP;
END $$;


-- Take waitlists that are due from both ends, so that a crowd holds up no later wake-up. They come
-- due again in two seconds, in case this worker dies.
CREATE OR REPLACE FUNCTION reins_begin_looks(worker text, now float8, OUT woken text[], OUT waiting jsonb)
LANGUAGE plpgsql AS $$
BEGIN
    WITH taken AS (
        UPDATE reins_waitlists SET due_at = now + 2, looker = worker WHERE meter = ANY (ARRAY(
            SELECT meter FROM reins_waitlists WHERE due_at <= now
            ORDER BY due_at, priority DESC LIMIT 8 FOR UPDATE SKIP LOCKED
        ) || ARRAY(
            SELECT meter FROM reins_waitlists WHERE due_at <= now
            ORDER BY due_at DESC, priority LIMIT 8 FOR UPDATE SKIP LOCKED
        )) RETURNING meter
    )
    SELECT array_agg(meter) INTO woken FROM taken;

    WITH RECURSIVE parked(meter, lane) AS (
        SELECT unnest(woken), '~' COLLATE "C"
        UNION ALL
        SELECT p.meter, (SELECT lane FROM reins_work WHERE meter = p.meter AND lane > p.lane ORDER BY lane LIMIT 1)
        FROM parked p WHERE p.lane IS NOT NULL
    )
    SELECT jsonb_agg(lane) INTO waiting FROM (
        SELECT jsonb_build_array(
            p.meter, p.lane, front.priority, reins_whose(p.lane, front.priority, front.seat),
            coalesce((SELECT amount FROM reins_work WHERE meter = p.meter AND lane = p.lane ORDER BY amount LIMIT 1), 0),
            coalesce((SELECT amount FROM reins_work WHERE meter = p.meter AND lane = p.lane ORDER BY amount DESC LIMIT 1), 0),
            0, 0
        ) FROM parked p, LATERAL (
            SELECT priority, seat FROM reins_work WHERE lane = p.lane AND due_at IS NULL
            ORDER BY priority DESC, seat DESC LIMIT 1
        ) front
        UNION ALL
        SELECT jsonb_build_array(
            meter, lane, max(priority), CASE WHEN min(seat) = max(seat) THEN min(seat) ELSE -1 END,
            min(amount), max(amount), count(*), sum(amount)
        ) FROM (
            SELECT * FROM reins_work WHERE meter = ANY (woken) AND lane < '~' OFFSET 0
        ) released WHERE due_at IS NULL GROUP BY meter, lane
    ) lanes(lane);
END $$;


-- What `reins_take` would answer, at half the cost, when the queue is as an idle worker finds it:
-- nothing is parked, no time has come, and one task or one session's mail at most is ready.
-- Otherwise it is null.
CREATE OR REPLACE FUNCTION reins_take_the_only(wanted jsonb, now float8, until float8) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
    ready tid[];
    next_due_at float8;
    paused jsonb;
    answer jsonb;
BEGIN
    SELECT ARRAY(SELECT ctid FROM reins_work WHERE due_at IS NULL ORDER BY lane LIMIT 2),
        (SELECT due_at FROM reins_work WHERE due_at IS NOT NULL ORDER BY due_at LIMIT 1),
        to_jsonb(ARRAY(SELECT queue FROM reins_queue_pauses))
    INTO ready, next_due_at, paused
    WHERE (SELECT meter FROM reins_waitlists ORDER BY meter LIMIT 1) IS NULL;
    IF NOT FOUND OR next_due_at <= now OR cardinality(ready) > 1 THEN
        RETURN NULL;
    ELSIF ready = '{}' THEN
        RETURN jsonb_build_array(ready, ready, NULL, paused, next_due_at, NULL, NULL, ready, NULL, ready);
    END IF;
    UPDATE reins_work SET due_at = until WHERE ctid = (
        SELECT ctid FROM reins_work
        WHERE ctid = ready[1] AND due_at IS NULL AND meter IS NULL
            AND (wanted -> 'lanes' ? lane OR slot = 'mail' AND wanted -> 'chores' <> '0')
        FOR UPDATE SKIP LOCKED
    ) RETURNING jsonb_build_array(
        ARRAY[jsonb_build_array(stream_id, slot, (lane <> '')::int, priority, seat, width > 1, NULL)], '[]'::jsonb,
        NULL, paused, least(next_due_at, until), NULL, NULL, '[]'::jsonb, NULL, ARRAY(
            SELECT jsonb_build_array(stream_id, topic, encode(state, 'hex')) FROM (
                SELECT originator_version, topic, state FROM reins_events
                WHERE originator_id = stream_id ORDER BY originator_version DESC LIMIT 1
            ) latest WHERE originator_version = 1 AND length(state) <= 4096
        )
    ) INTO answer;
    RETURN answer;
END $$;


CREATE OR REPLACE FUNCTION reins_take(wanted jsonb, now float8, until float8) RETURNS jsonb
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    any_amount CONSTANT bigint := 1::bigint << 62;
    slots int := wanted -> 'slots';
    most_chores int := wanted -> 'chores';
    lanes text[];
    has_timers boolean;
    has_chores boolean;
    has_wakes boolean;
    promoted int;
    tasks jsonb;
    chores jsonb := '[]';
    woken text[];
    waiting jsonb;
    ignored text;
BEGIN
    IF (wanted -> 'is_quiet')::boolean THEN
        tasks := reins_take_the_only(wanted, now, until);
        IF tasks IS NOT NULL THEN RETURN tasks; END IF;
    END IF;

    SELECT ARRAY(SELECT jsonb_array_elements_text(wanted -> 'lanes')),
        (SELECT due_at <= now FROM reins_work WHERE due_at IS NOT NULL ORDER BY due_at LIMIT 1),
        (SELECT true FROM reins_work WHERE lane = '' AND due_at IS NULL ORDER BY priority DESC LIMIT 1),
        (SELECT due_at <= now FROM reins_waitlists WHERE due_at IS NOT NULL ORDER BY due_at LIMIT 1)
    INTO lanes, has_timers, has_chores, has_wakes;

    IF has_timers THEN
        -- A lane that is too long for the index would fail every claim. As a chore, it can fail only its run.
        UPDATE reins_work SET due_at = NULL, lane = CASE WHEN pg_column_size(lane) > 2660 THEN '' ELSE lane END
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM reins_work WHERE due_at <= now ORDER BY due_at LIMIT 1000 FOR UPDATE SKIP LOCKED
        ));
        GET DIAGNOSTICS promoted = ROW_COUNT;
        IF promoted = 1000 THEN  -- The most urgent may be among the rest, so take little until they are in.
            slots := least(slots, 4);
            most_chores := least(most_chores, 4);
        END IF;
    END IF;

    IF wanted -> 'looks' <> '[]' THEN
        ignored := reins_end_looks(wanted, until);
    END IF;

    tasks := reins_take_in_turn(lanes, slots, wanted ->> 'crew', '', 0, any_amount, until);
    -- The commit that follows wakes their meters. Should it never come, the others must not wait.
    IF tasks @? '$[*][6] ? (@ != null)' THEN
        UPDATE reins_waitlists SET due_at = least(due_at, now + 1), looker = NULL WHERE meter = ANY (ARRAY(
            SELECT meter FROM reins_waitlists
            WHERE meter = ANY (ARRAY(SELECT t ->> 6 FROM jsonb_array_elements(tasks) t)) FOR UPDATE SKIP LOCKED
        ));
    END IF;
    IF has_timers OR has_chores THEN
        chores := reins_take_in_turn('{""}', most_chores, '', '', 0, any_amount, until);
    END IF;
    IF has_wakes THEN
        SELECT * INTO woken, waiting FROM reins_begin_looks(wanted ->> 'worker', now);
    END IF;

    RETURN jsonb_build_array(
        tasks,
        chores,
        (
            WITH RECURSIVE ready AS ((
                SELECT lane, priority, seat FROM reins_work WHERE due_at IS NULL AND lane < '~'
                ORDER BY lane, priority DESC, seat DESC LIMIT 1
            ) UNION ALL SELECT w.* FROM ready, LATERAL (
                SELECT lane, priority, seat FROM reins_work WHERE due_at IS NULL AND lane > ready.lane AND lane < '~'
                ORDER BY lane, priority DESC, seat DESC LIMIT 1
            ) w)
            SELECT jsonb_agg(jsonb_build_array(lane, priority, reins_whose(lane, priority, seat))) FROM ready
        ),
        ARRAY(SELECT queue FROM reins_queue_pauses),
        least(
            (SELECT due_at FROM reins_work WHERE due_at IS NOT NULL ORDER BY due_at LIMIT 1),
            (SELECT due_at FROM reins_waitlists WHERE due_at IS NOT NULL ORDER BY due_at LIMIT 1)
        ),
        woken,
        waiting,
        ARRAY(
            SELECT jsonb_build_array(meter, priority, seat) FROM reins_waitlists WHERE seat IS NOT NULL
            ORDER BY seat LIMIT 64
        ),
        (SELECT true FROM reins_waitlists WHERE looker IS NOT NULL ORDER BY looker LIMIT 1),
        ARRAY(
            SELECT jsonb_build_array(t -> 0, topic, encode(state, 'hex'))
            FROM jsonb_array_elements(tasks || chores) t, LATERAL (
                SELECT originator_version, topic, state FROM reins_events
                WHERE originator_id = (t ->> 0)::uuid ORDER BY originator_version DESC LIMIT 1
            ) latest WHERE originator_version = 1 AND length(state) <= 4096
        )
    );
END $$;


CREATE OR REPLACE PROCEDURE reins_claim(wanted jsonb, now float8, until float8, INOUT claim jsonb)
LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    claim := reins_take(wanted, now, until);
    IF claim @? 'strict $[0 to 1][*][1] ? (@ == "mail")' THEN
        claim := claim || jsonb_build_array(reins_next_mail((claim -> 0) || (claim -> 1)));
    END IF;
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
CREATE OR REPLACE FUNCTION reins_load_streams(after jsonb)
RETURNS TABLE (id text, version bigint, topic text, state bytea)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT a.key, found.* FROM jsonb_each_text(after) a
    LEFT JOIN reins_stream_snapshots s ON s.originator_id = ANY (ARRAY[a.key::uuid]) AND a.value = '0',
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
