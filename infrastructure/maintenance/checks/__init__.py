"""What `reins verify` compares with the log, and `reins projections rebuild` puts right."""
