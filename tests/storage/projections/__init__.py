"""The tables that follow from the log."""
