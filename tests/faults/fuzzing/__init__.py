"""Mangled input for every parser of our own. Each must be read, or refused in our words."""
