"""Running an app's code against a stored history, with no worker. Nothing is recorded."""
