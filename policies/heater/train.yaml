env: tclab-heater
plant: plant.yaml
steps: 30000
eval_every: 30000   # the last policy, once the learning rate has fallen, keeps the rules with most margin
hidden_sizes: [64, 64]
# A jump of the target is noise to the critics. Short episodes with one target each teach the same, far sooner.
practice_args: {warm_start: true, hold_s: 1000000000, max_episode_steps: 50}
gamma: 0.9
lr: 0.003
final_lr: 0
policy_noise: 0.05
# What these settings were tuned with, in place of the defaults.
layer_norm: false
n_step: 1
robust_updates: 0
reward_scale: 1
expl_noise: 0.1
