env: example-setpoint-control
plant: plant.yaml
steps: 30000
hidden_sizes: [64, 64]
gamma: 0.9
previous: false   # the state has the current setpoint already
