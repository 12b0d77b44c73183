"""What PostgreSQL and SQLite have in common, and what a write to either consists of."""
