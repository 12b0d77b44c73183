"""Real faults under load. Run `PYTHONPATH=tests python -m chaos --help`."""
