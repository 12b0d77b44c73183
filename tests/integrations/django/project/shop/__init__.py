"""A small Django app, as a user would write it."""
