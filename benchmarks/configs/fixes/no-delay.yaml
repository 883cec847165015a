env: HalfCheetah-v5
delayed_actor: false
