"""Input that is malformed or too large. The tests run a little of it, and `python -m benchmarks.bad_input` much."""
