"""Reins beside other durable engines, on the same work and the same database server."""
