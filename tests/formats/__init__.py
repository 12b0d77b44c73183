"""What a release has stored and promised, kept so that every later one is held to it."""
