"""The log records and spans that a worker makes."""
