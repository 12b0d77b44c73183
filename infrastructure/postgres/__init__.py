"""The store for workers on many machines."""
