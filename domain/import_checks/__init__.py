"""Checks for a history that Reins did not write itself."""
