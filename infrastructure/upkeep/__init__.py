"""What works on the whole log, away from the hot path: tallies, verify, rebuild and purge."""
