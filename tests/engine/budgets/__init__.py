"""Limits, holds, shared budgets and groups."""
