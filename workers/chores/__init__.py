"""What a worker does besides calling handlers."""
