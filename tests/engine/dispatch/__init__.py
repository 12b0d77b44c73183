"""Starting runs: keys, versions and batches."""
