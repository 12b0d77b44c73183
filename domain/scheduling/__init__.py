"""What a run needs from workers and when, and which workers may take it."""
