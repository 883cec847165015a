"""Decides a `when`/`then` expectation over its whole region: CROWN with input splitting, float32 rounding included.

`trace` reads the graph as a `network`, `bounds` bounds it over a box of inputs, and `prover` splits the region until
every box is settled.
"""
