"""Reins inside other libraries. Each needs its own extra, and uses only public names."""
