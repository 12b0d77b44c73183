"""A run's own limits, and the meters that several runs share."""
