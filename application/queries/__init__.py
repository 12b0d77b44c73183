"""What reads runs and settings. Each query is a function of a `Runtime`."""
