"""Committing writes, many at a time."""
