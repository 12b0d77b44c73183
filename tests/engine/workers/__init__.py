"""A worker's life, in a thread or as processes."""
