env: tclab-heater
plant: plant.yaml
steps: 40000
hidden_sizes: [64, 64]
gamma: 0.95
