"""Commands inside the caller's own transaction."""
