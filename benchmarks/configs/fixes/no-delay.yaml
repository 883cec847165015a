env: Hopper-v5
delayed_actor: false
