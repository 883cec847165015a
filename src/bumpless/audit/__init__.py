"""What a version would do, before it is trusted to do it.

`survey` sums up its decisions over many `states`, and `expectations` judges the plant's `expect` rules.
Nothing is imported here: the deciding process loads `result` and `states`, and must stay light.
"""
