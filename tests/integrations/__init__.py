"""Reins beside other libraries."""
