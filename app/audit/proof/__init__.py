"""Decides a `when`/`then` expectation over its whole region, by bound propagation with input splitting.

`trace` reads the graph as layers of `linear` maps and `activations`, and `goal` restates a limit on the action as a
limit on one linear value. For a box of inputs, `forward` holds each activation between two lines and `backward` puts a
plane above that value, float32 rounding included. `prover` splits the region until every box is settled.
"""
