env: HalfCheetah-v5
