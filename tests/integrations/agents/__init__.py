"""Agent libraries, made durable."""
