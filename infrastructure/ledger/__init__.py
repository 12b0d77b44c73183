"""The ledger: each charge, and sums of them by the quarter of an hour. It trails the log."""
