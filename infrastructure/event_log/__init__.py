"""Events as rows, and reading them back: by stream, as runs, or in commit order."""
