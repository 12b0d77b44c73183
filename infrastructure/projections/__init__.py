"""The tables that are derived from the log, and written in the same commit as its events."""
