"""The manual, the package, the compose file and the tests' own support."""
