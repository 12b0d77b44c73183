-- Reading meters. The plan is pinned to the indexes, since a template can grow the table from a few
-- rows to very many within one connection's life.
--
-- A name that has no row yet reads as its template does. Of the templates that begin a name, the
-- last in their order is the longest.
CREATE OR REPLACE FUNCTION reins_read_meters(names json, now float8) RETURNS TABLE (
    asked text, source text, ceiling bigint, spent bigint, reserved bigint, held bigint,
    per text, timezone text, period_ends_at float8, warn_at float8, topped_up bigint, template text,
    permits bigint, permit_ends_at float8, most_kept_free bigint
) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT n.key, m.name, m.ceiling, m.spent, m.reserved, m.held, m.per, m.timezone, m.period_ends_at,
        m.warn_at, m.topped_up, m.template, p.count, p.ends_at,
        (SELECT max(kept_free) FROM reins_waiting_holds WHERE meter = n.key)
    FROM json_each(names) n LEFT JOIN LATERAL (
        (SELECT * FROM reins_meters WHERE name = n.key)
        UNION ALL (
            SELECT * FROM reins_meters WHERE name > 'template:' AND name <= 'template:' || n.key
                AND starts_with('template:' || n.key, name)
            ORDER BY name DESC LIMIT 1
        ) LIMIT 1
    ) m ON true, LATERAL (
        SELECT sum(count)::bigint AS count, min(expires_at) AS ends_at
        FROM reins_permits WHERE meter = n.key AND expires_at > now
    ) p;
END $$;
