"""Storage: the event log, the tables projected from it, and wake-ups, on either database."""
