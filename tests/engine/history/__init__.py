"""The event stream, forks, exports and imports."""
