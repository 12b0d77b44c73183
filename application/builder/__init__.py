"""`Workflow`, which builds a definition call by call."""
