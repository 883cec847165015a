"""One decision: screen, monitor, choose the source, envelope. `controller.Controller` runs all four.

Nothing is imported here, so that the client can use `envelope` and `reading` without loading NumPy.
"""
