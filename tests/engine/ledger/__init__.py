"""The ledger: charges, corrections, sums and forecasts."""
