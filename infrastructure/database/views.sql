-- What dashboards read. The same on both databases; docs/projections.md describes the columns.

CREATE VIEW reins_run_counts AS
SELECT name AS workflow, version, definition_hash, status,
    count(*) AS runs, CAST(sum(cost_units) AS bigint) AS cost_units
FROM reins_runs GROUP BY name, version, definition_hash, status;

CREATE VIEW reins_costs AS
SELECT since AS hour, workflow, step, tenant, amount AS cost_units
FROM reins_tallies WHERE measure = 'cost';

CREATE VIEW reins_throughput AS
SELECT since AS minute, workflow,
    max(CASE WHEN label = 'dispatched' THEN amount ELSE 0 END) AS dispatched,
    max(CASE WHEN label = 'completed' THEN amount ELSE 0 END) AS completed,
    max(CASE WHEN label = 'failed' THEN amount ELSE 0 END) AS failed,
    max(CASE WHEN label = 'cancelled' THEN amount ELSE 0 END) AS cancelled,
    max(CASE WHEN label = 'steps' THEN amount ELSE 0 END) AS steps
FROM reins_tallies WHERE measure = 'throughput' GROUP BY since, workflow;

CREATE VIEW reins_hourly_throughput AS
SELECT since AS hour, workflow,
    max(CASE WHEN label = 'dispatched' THEN amount ELSE 0 END) AS dispatched,
    max(CASE WHEN label = 'completed' THEN amount ELSE 0 END) AS completed,
    max(CASE WHEN label = 'failed' THEN amount ELSE 0 END) AS failed,
    max(CASE WHEN label = 'cancelled' THEN amount ELSE 0 END) AS cancelled,
    max(CASE WHEN label = 'steps' THEN amount ELSE 0 END) AS steps
FROM reins_tallies WHERE measure = 'hourly_throughput' GROUP BY since, workflow;

CREATE VIEW reins_step_stats AS
SELECT since AS hour, workflow, step,
    CAST(sum(CASE WHEN measure = 'durations' THEN amount ELSE 0 END) AS bigint) AS completed,
    CAST(sum(CASE WHEN measure = 'microseconds' THEN amount ELSE 0 END) AS double precision) / 1e6 AS seconds,
    CAST(sum(CASE WHEN measure = 'failures' THEN amount ELSE 0 END) AS bigint) AS failed_attempts
FROM reins_tallies WHERE measure IN ('durations', 'microseconds', 'failures')
GROUP BY since, workflow, step;

-- Without the CASE, a reader's own condition could have other measures' labels cast too.
CREATE VIEW reins_step_durations AS
SELECT since AS hour, workflow, step,
    CASE WHEN measure = 'durations' THEN CAST(NULLIF(label, '') AS double precision) END AS up_to_seconds,
    amount AS completed
FROM reins_tallies WHERE measure = 'durations';

CREATE VIEW reins_step_failures AS
SELECT since AS hour, workflow, step, label AS error_type, amount AS attempts
FROM reins_tallies WHERE measure = 'failures';

CREATE VIEW reins_budget_stops AS
SELECT since AS hour, workflow, step, tenant, label AS limit_name, amount AS stops
FROM reins_tallies WHERE measure = 'stops';

CREATE VIEW reins_run_limits AS
SELECT run_id, workflow, status, step, limit_name, used, allowed,
    CAST(used AS double precision) / allowed AS share
FROM (
    SELECT t.run_id, r.name AS workflow, r.status, r.step, l.column1 AS limit_name,
        CASE l.column1
            WHEN 'max_transitions' THEN r.transitions
            WHEN 'max_cost_units' THEN r.cost_units
            WHEN 'max_started_workflows' THEN t.started_workflows
            WHEN 'max_state_bytes' THEN t.state_bytes
            ELSE (SELECT spent FROM reins_meters WHERE name = l.column1 || ':' || t.run_id)
        END AS used,
        CASE l.column1
            WHEN 'max_transitions' THEN t.max_transitions
            WHEN 'max_cost_units' THEN t.max_cost_units
            WHEN 'max_started_workflows' THEN t.max_started_workflows
            WHEN 'max_state_bytes' THEN t.max_state_bytes
            WHEN 'max_tree_cost_units' THEN t.max_tree_cost_units
            WHEN 'max_tree_workflows' THEN t.max_tree_workflows
        END AS allowed
    FROM reins_trails t CROSS JOIN reins_runs r CROSS JOIN (VALUES
        ('max_transitions'), ('max_cost_units'), ('max_started_workflows'), ('max_state_bytes'),
        ('max_tree_cost_units'), ('max_tree_workflows')
    ) l
    WHERE r.id = t.run_id AND r.status NOT IN ('completed', 'failed', 'cancelled')
) limits WHERE allowed IS NOT NULL;
