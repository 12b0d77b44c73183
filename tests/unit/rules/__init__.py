"""The rules of the domain, one to a test. `vocabulary.py` has the words that they use."""
