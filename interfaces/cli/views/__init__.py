"""Runs and histories as text, for people."""
