"""Workflows written as functions."""
