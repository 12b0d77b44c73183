"""The decisions that change a run. Each takes the run, and records events on it."""
