"""`bumpless connect`: reads a plant's tags each period, asks the service, and writes the action back.

It imports neither NumPy nor anything of the server's, and a protocol's library only if the file names that protocol.
"""
