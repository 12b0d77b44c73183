"""Tenants, their turns and limits, and the work that waits for room."""
