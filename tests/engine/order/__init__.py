"""The outcome does not depend on when a worker looked."""
