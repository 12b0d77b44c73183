"""The second front end: a function that asks the same Run aggregate for one step after another."""
