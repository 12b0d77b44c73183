"""What the tests, and the benchmarks, need around the code under test."""
