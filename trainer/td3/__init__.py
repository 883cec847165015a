"""TD3: the update, the replay buffer, the training loop, and what is measured on the way."""
