# An air handler's heating coil, which holds the supply air at its target while the fan runs.
plant: coil
period_s: 60
state:
  supply:  {unit: degC, min: 0, max: 50}
  target:  {unit: degC, min: 15, max: 25, role: target}
  outdoor: {unit: degC, min: -30, max: 45, role: disturbance}
  fan:     {values: [on, off]}
active_when: {fan: {is: on}}
action:
  valve: {unit: "%", min: 0, max: 100, max_step: 20, safe: 0, idle: 0, max_correction: 15, deadband: 0.5}
fallback:                           # the PI gains that a search finds on the reward below, rounded
  valve: {pid: {measure: supply, target: target, kp: 3, ki: 0.0075, bias: 20}}
reward:
  tracking: {supply: {target: target}}
  moves: {valve: 0.02}
alarms:
  - {name: off-target, error: {supply: 2}, for_s: 900, then: fallback}
