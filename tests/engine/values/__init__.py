"""A value comes back as it was given."""
