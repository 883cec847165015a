env: HalfCheetah-v5
twin_critics: false
