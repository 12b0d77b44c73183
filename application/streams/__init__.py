"""Following what a run's handlers emit."""
