"""What works on the whole log, away from the hot path: verify, rebuild and purge."""
