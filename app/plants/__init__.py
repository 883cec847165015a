"""The plants being served: their files, modes and devices."""
