env: example-setpoint-control
plant: plant.yaml
steps: 40000
eval_every: 40000   # the last policy, once the learning rate has fallen, keeps the rules with most margin
hidden_sizes: [64, 64]
previous: false     # the state has the current setpoint already
gamma: 0.9
lr: 0.003
final_lr: 0
policy_noise: 0.05
