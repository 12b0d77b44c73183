-- PostgreSQL's `reins_format` and `reins_permits` gain primary keys. Here, their rowids are that.

-- Whose each run is. A run with no tenant has no entry in the index.
ALTER TABLE reins_runs ADD COLUMN tenant TEXT;
CREATE INDEX reins_runs_by_tenant ON reins_runs (tenant, id) WHERE tenant IS NOT NULL;
