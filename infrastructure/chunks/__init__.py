"""What handlers emit and note as they work. It is kept beside the log, and not in it."""
