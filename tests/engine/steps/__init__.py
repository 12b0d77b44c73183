"""Each kind of step, and the controls over a run."""
