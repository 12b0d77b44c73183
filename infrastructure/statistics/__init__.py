"""Figures for dashboards and metrics. They are counted from the log, and trail it."""
