"""Whole deployments of Reins on one thread and a virtual clock, with faults drawn from a seed."""
