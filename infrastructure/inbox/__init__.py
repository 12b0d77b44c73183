"""Commands that are sent in a user's own transaction, and wait in a table to become events."""
