"""How a handler is called, and what its attempts become."""
