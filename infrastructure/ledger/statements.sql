-- Reading the ledger. `{where}` and `{columns}` are filled in with text from `reading.py` and `sums.py`.

-- name: span
SELECT (SELECT min(first_at) FROM reins_charges), (SELECT max(first_at) FROM reins_charges)

-- name: blocks
SELECT first_at, CAST(run_id AS text), part, quarter, account, body FROM reins_charges c
WHERE {where} AND quarter >= :from_quarter AND quarter < :to_quarter
    AND first_at >= :first_at AND first_at < :horizon AND last_at >= :since
    AND (first_at, c.run_id, part) > (:first_at, :after_id, :after_part)
ORDER BY first_at, c.run_id, part LIMIT :limit

-- name: blocks_of_run
SELECT first_at, CAST(run_id AS text), part, quarter, account, body FROM reins_charges c
WHERE c.run_id = :run_id AND marks & :marks <> 0 AND {where} ORDER BY first_at, part

-- name: blocks_around
-- How many in a quarter of an hour have charges before a time, and how many from then on.
SELECT count(*) FILTER (WHERE first_at < :at), count(*) FILTER (WHERE last_at >= :at)
FROM reins_charges WHERE {where} AND quarter = :quarter AND first_at >= :start AND first_at < :horizon

-- name: sums
-- It is read through a cursor, for which PostgreSQL would otherwise plan to start soon and end late.
WITH sums AS MATERIALIZED (
    SELECT {columns}, CAST(sum(amount) AS text) AS amount, CAST(sum(charges) AS bigint) AS charges
    FROM reins_usage WHERE {where} AND quarter >= :from_quarter AND quarter < :to_quarter GROUP BY {columns}
)
SELECT * FROM sums

-- name: terms.postgresql
SELECT digest, body FROM reins_terms
WHERE digest = ANY (ARRAY(SELECT jsonb_array_elements_text(CAST(:digests AS jsonb))))

-- name: terms.sqlite
SELECT digest, body FROM reins_terms WHERE digest IN (SELECT value FROM json_each(:digests))

-- name: tombstones
SELECT DISTINCT CAST(id AS text) FROM reins_tombstones WHERE lowest <= :time AND highest >= :time
