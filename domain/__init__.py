"""The rules of Reins. Nothing here does I/O, reads a clock or starts a thread."""
