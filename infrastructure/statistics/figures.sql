-- Figures across all runs, for the dashboard and the metrics.

-- name: unfinished
SELECT name, version, definition_hash, status, count(*) FROM reins_runs
WHERE status IN ('running', 'waiting_for_signal', 'waiting_for_workflows', 'paused', 'compensating')
GROUP BY definition_hash, status, name, version

-- name: children
SELECT status, count(*) FROM reins_runs WHERE parent_id = :id GROUP BY status

-- name: backlog
-- Work that has come due keeps its time until a worker next looks. Parked lanes begin with `~`.
SELECT lane, count(*), min(nullif(since, 0)) FROM reins_work WHERE due_at IS NULL AND lane < '~' GROUP BY lane
UNION ALL
SELECT lane, count(*), min(due_at) FROM reins_work WHERE due_at <= :now GROUP BY lane

-- name: leases
SELECT slot, count(*) FROM reins_work
WHERE due_at > :now AND due_at <= :now + 3600 AND slot LIKE :pattern GROUP BY slot

-- name: shared_budgets
SELECT name FROM reins_meters WHERE name > :low AND name < :high AND ceiling IS NOT NULL
ORDER BY CASE WHEN period_ends_at <= :now THEN 0 ELSE 1.0 * spent / ceiling END DESC, name LIMIT :most

-- name: blocked
SELECT meter, CAST(run_id AS text), is_stopped, (SELECT tenant FROM reins_runs WHERE id = b.run_id) FROM (
    SELECT meter, stream_id AS run_id, 0 AS is_stopped FROM reins_work
    WHERE meter > :low AND meter < :high AND lane >= '~'
    UNION
    SELECT meter, run_id, 0 FROM reins_waiting_holds WHERE meter > :low AND meter < :high AND waits_for = meter
    UNION
    SELECT meter, run_id, 1 FROM reins_stopped_runs WHERE meter > :low AND meter < :high
) b ORDER BY b.run_id

-- name: waiting_definitions
SELECT DISTINCT definition_hash FROM reins_runs WHERE status = 'waiting_for_signal'

-- name: waiting_at
SELECT CAST(id AS text) FROM reins_runs
WHERE status = 'waiting_for_signal' AND name = :name AND definition_hash = :hash AND step IN ({steps})

-- name: deciding_in_code
SELECT CAST(t.run_id AS text) FROM reins_trails t CROSS JOIN reins_runs r
WHERE t.trail LIKE :pattern AND r.id = t.run_id AND r.status <> 'paused'

-- name: schedules
SELECT CAST(stream_id AS text) FROM reins_work WHERE slot = :slot

-- name: near_limits
SELECT CAST(run_id AS text), workflow, limit_name, used, allowed FROM reins_run_limits
WHERE share >= :share ORDER BY share DESC, run_id DESC LIMIT :most

-- name: throughput_by_minute
SELECT minute, sum(dispatched), sum(completed), sum(failed), sum(cancelled), sum(steps)
FROM reins_throughput WHERE minute >= :since GROUP BY minute

-- name: throughput_by_hour
SELECT hour, sum(dispatched), sum(completed), sum(failed), sum(cancelled), sum(steps)
FROM reins_hourly_throughput WHERE hour >= :since GROUP BY hour

-- name: costs_by_workflow
-- All but the dearest are summed under null.
SELECT hour, CASE WHEN workflow IN (
    SELECT workflow FROM reins_costs WHERE hour >= :since
    GROUP BY workflow ORDER BY sum(cost_units) DESC, workflow LIMIT :most
) THEN workflow END, sum(cost_units)
FROM reins_costs WHERE hour >= :since GROUP BY 1, 2

-- name: costs_by_tenant
SELECT hour, CASE WHEN tenant = '' OR tenant IN (
    SELECT tenant FROM reins_costs WHERE hour >= :since AND tenant <> ''
    GROUP BY tenant ORDER BY sum(cost_units) DESC, tenant LIMIT :most
) THEN tenant END, sum(cost_units)
FROM reins_costs WHERE hour >= :since GROUP BY 1, 2

-- name: total_runs
SELECT workflow, sum(dispatched), sum(completed), sum(failed), sum(cancelled)
FROM reins_hourly_throughput GROUP BY workflow

-- name: total_steps
SELECT workflow, step, sum(seconds), sum(failed_attempts) FROM reins_step_stats
GROUP BY workflow, step

-- name: total_durations
SELECT workflow, step, up_to_seconds, sum(completed) FROM reins_step_durations
GROUP BY workflow, step, up_to_seconds

-- name: total_costs
-- What was charged, and what corrections took back of that.
SELECT workflow, sum(amount), sum(CASE WHEN measure = 'refunds' THEN amount ELSE 0 END)
FROM reins_tallies WHERE measure IN ('cost', 'refunds') GROUP BY workflow

-- name: total_stops
SELECT workflow, limit_name, sum(stops) FROM reins_budget_stops GROUP BY workflow, limit_name
