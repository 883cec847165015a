env: Hopper-v5
twin_critics: false
