"""The Run aggregate: what its events fold into, and what can be read from that."""
