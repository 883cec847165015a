env: example-setpoint-control
plant: plant.yaml
steps: 40000
eval_every: 40000   # the last policy, once the learning rate has fallen, keeps the rules with most margin
hidden_sizes: [64, 64]
previous: false     # the state has the current setpoint already
# On the true forecast the learner sails too near the limit. A worse one teaches it to keep a reserve.
practice_args: {forecast_error: 0.06}
expect_weight: 2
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
noise_hold: 1
