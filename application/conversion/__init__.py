"""Holding stored values against users' types: restoring them, and checking them."""
