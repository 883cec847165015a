env: air-handler-coil
plant: plant.yaml
