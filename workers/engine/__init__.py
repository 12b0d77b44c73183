"""A worker's rounds: claim, load, decide, commit, launch."""
