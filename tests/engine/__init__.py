"""What a run does, driven through the public API on both databases."""
