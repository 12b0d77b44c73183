-- name: own_backend
SELECT pg_backend_pid()

-- name: is_being_served
SELECT EXISTS (
    SELECT FROM pg_stat_activity
    WHERE coalesce(pid = CAST(:pid AS int), true)
        AND datname = current_database() AND application_name = current_setting('application_name')
        AND wait_event_type IS DISTINCT FROM 'Client'
        AND coalesce(query_start < now() - make_interval(secs => :seconds), pid <> pg_backend_pid())
)
