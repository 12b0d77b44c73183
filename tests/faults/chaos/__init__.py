"""Real faults under load. Run `PYTHONPATH=tests python -m faults.chaos --help`."""
