"""Reins in a Django project."""
