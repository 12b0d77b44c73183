"""Histories as they leave and enter: exports, imports, and the event stream."""
