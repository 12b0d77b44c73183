"""Sessions, receipts, replies, and starting over."""
