env: Hopper-v5
target_smoothing: false
