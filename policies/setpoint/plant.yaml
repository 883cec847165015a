# A pumped water main whose pressure setpoint is chosen each hour.
plant: setpoint
period_s: 3600
state:
  demand_forecast:  {unit: m3/h, min: 0, max: 150}   # for the coming hour
  risk:             {min: 0, max: 1}                 # how weak the pipe is thought to be
  current_setpoint: {unit: bar, min: 3, max: 8}
  hour:             {unit: h, min: 0, max: 23}
  hours_high:       {unit: h, min: 0, max: 24}       # in a row, above 6 bar
  breaches_today:   {min: 0, max: 24}
action:
  setpoint: {unit: bar, min: 3, max: 8, max_step: 1, safe: 4.5}
interlocks:
  - name: weak-pipe
    when: {risk: {above: 0.9}}
    then: {setpoint: {max: 5}}
fallback:                           # from `python -m benchmarks.shipped_plants fallbacks`
  setpoint:
    rules:
      - {when: {risk: {above: 0.853}, demand_forecast: {above: 83.1}}, set: 6.22}
      - {when: {demand_forecast: {above: 98.6}}, set: 6.61}
      - {when: {demand_forecast: {above: 83.1}}, set: 5.46}
      - {when: {demand_forecast: {above: 70.9}}, set: 4.68}
      - {when: {demand_forecast: {above: 51.9}}, set: 4.04}
      - {set: 3.35}
recover_after: 2
expect:
  - name: gentle-when-weak
    when: {risk: {above: 0.8}}
    then: {setpoint: {max: 6}}
  - name: more-demand-more-pressure
    rises: {action: setpoint, with: demand_forecast, tolerance: 0.1}
