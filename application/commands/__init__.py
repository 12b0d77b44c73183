"""What changes a run or a setting. Each command is a function of a `Runtime`."""
