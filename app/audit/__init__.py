"""What a version would do, before it is trusted to do it.

Nothing is imported here: the deciding process loads `routes` and `findings`, and must stay light.
"""
