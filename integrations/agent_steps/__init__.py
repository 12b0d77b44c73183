"""What the adapters for agent libraries share. None of it is public."""
