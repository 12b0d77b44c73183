"""A workflow as data: its steps, and the handlers that they call."""
