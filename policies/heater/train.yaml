env: tclab-heater
plant: plant.yaml
