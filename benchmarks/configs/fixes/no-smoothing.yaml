env: HalfCheetah-v5
target_smoothing: false
