"""`python -m reins.interfaces.cli`."""

from .entry import main

main()
