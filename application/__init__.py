"""`Reins`: the handlers and workflows of an app, and its commands and queries."""
