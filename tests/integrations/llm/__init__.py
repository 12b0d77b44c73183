"""Metered clients, driven by the real SDKs."""
