"""A support chat whose agent cannot spend more than it is allowed. See README.md."""
