"""Calling a handler: its arguments, its context, where it runs, and what it reports."""
