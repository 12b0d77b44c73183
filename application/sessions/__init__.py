"""Keeping each session with one run at a time, and its signals in order."""
