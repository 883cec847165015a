# A TCLab heater board that follows a changing target.
plant: heater
period_s: 10
state:
  temperature: {unit: degC, min: 0, max: 100, max_age_s: 30, frozen: {action: power, moved: 30, for_s: 120}}
  target:      {unit: degC, min: 20, max: 70, role: target}
action:
  power: {unit: "%", min: 0, max: 100, max_step: 20, safe: 0}
interlocks:
  - name: overheat
    when: {temperature: {above: 75}}
    then: {power: {max: 0}}
fallback:                           # the gains that a search found on the simulator
  power: {pid: {measure: temperature, target: target, kp: 10.1, ki: 0.229, kd: 20.6}}
reward:
  tracking: {temperature: {target: target, weight: 0.1}}
  moves: {power: 0.002}
recover_after: 3
expect:
  - name: off-when-hot
    when: {temperature: {above: 72}}
    then: {power: {max: 5}}
  - name: hotter-means-less
    falls: {action: power, with: temperature, tolerance: 1}
