"""One run's pages, and the parts that they are drawn from."""
