"""Rules that hold with no database, thread or clock."""
