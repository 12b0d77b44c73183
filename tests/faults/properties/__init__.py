"""Rules that hold for every generated workflow."""
