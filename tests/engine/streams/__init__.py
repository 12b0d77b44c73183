"""What handlers emit and note, and what readers see of it."""
