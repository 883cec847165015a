env: Hopper-v5
