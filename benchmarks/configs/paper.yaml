# The settings of Fujimoto, van Hoof and Meger (2018), section 6.1, with each of our own additions off.
env: HalfCheetah-v5
steps: 100000
start_steps: 10000   # for Hopper they used 1,000
hidden_sizes: [400, 300]
batch_size: 100
lr: 0.001
gamma: 0.99
tau: 0.005
expl_noise: 0.1
normalize_obs: false
layer_norm: false
n_step: 1
noise_hold: 1
pink_noise: false
saturation_cost: 0
updates_per_step: 1
policy_noise: 0.2
critic_target: min
robust_updates: 0
reward_scale: 1
eval_every: 20000
eval_episodes: 10
