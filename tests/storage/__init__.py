"""What the two databases keep, and what can be read from them."""
