"""A plant of 20 signals and 6 actions with every kind of rule, and two corrections that differ in the last action."""

import numpy as np

from bumpless.bundle import write_bundle
from bumpless.plant import load_plant
from tests.support.plants import write_plant
from tests.support.policies import Graph

ZONES = [f"zone_{number:02}" for number in range(1, 15)]
ZONE_LINES = "".join(f"  {name}: {{unit: degC, min: 10, max: 40}}\n" for name in ZONES)
AIR_HANDLER = f"""\
plant: ahu
period_s: 60
valid_for_s: 3600
recover_after: 1
state:
  supply: {{unit: degC, min: 0, max: 50, max_age_s: 120}}
  target: {{unit: degC, min: 15, max: 25, role: target}}
  outdoor: {{unit: degC, min: -30, max: 45, impute: true}}
  fan: {{values: [stopped, low, high]}}
  co2: {{unit: ppm, min: 300, max: 3000}}
  pressure: {{unit: Pa, min: 0, max: 500}}
{ZONE_LINES}\
active_when: {{fan: {{is: [low, high]}}}}
action:
  valve: {{unit: "%", min: 0, max: 100, max_step: 20, safe: 0, idle: 0, deadband: 2}}
  damper: {{unit: "%", min: 0, max: 100, safe: 0, idle: 5}}
  pump: {{unit: "%", min: 0, max: 100, safe: 0, resolution: 10}}
  humidifier: {{unit: "%", min: 0, max: 100, safe: 0}}
  blower: {{unit: Hz, min: 0, max: 60, safe: 0}}
  reheat: {{unit: kW, min: 0, max: 50, safe: 0}}
fallback:
  valve: {{pid: {{measure: supply, target: target, kp: 3, ki: 0.01, kd: 30, bias: 25}}}}
  damper:
    rules:
      - {{when: {{co2: {{above: 1500}}}}, set: 100}}
      - {{when: {{co2: {{above: 900}}, fan: {{is: high}}}}, set: 60}}
      - {{set: 20}}
  pump: {{constant: 40}}
  humidifier: external
  blower: {{pid: {{measure: pressure, target: 200, kp: 0.1, bias: 30}}}}
  reheat: {{constant: 10}}
alarms:
  - {{name: frost, when: {{supply: {{below: 5}}}}, then: fallback}}
expect:
  - name: no-reheat-when-warm
    when: {{zone_14: {{above: 30}}}}
    then: {{reheat: {{max: 12}}}}
  - name: warmer-means-less
    falls: {{action: reheat, with: zone_13, tolerance: 0.5}}
"""
CALM = {"supply": 18, "target": 20, "outdoor": 5, "fan": "high", "co2": 1000, "pressure": 180} | dict.fromkeys(
    ZONES, 21
)
OFFSETS = [1, 0, 3, 0, 0, 0]


def steady():
    """The fallback's output and `OFFSETS`."""
    graph = Graph(state=20, fallback=6)
    return graph.model(action=graph.Add("fallback", OFFSETS))


def restless():
    """As `steady`, but `reheat` also depends on each input that a policy can have."""
    graph = Graph(state=20, previous=6, missing=20, memory=2, fallback=6)

    def into_reheat(name, width, weights):
        matrix = np.zeros((width, 6))
        matrix[list(weights), 5] = list(weights.values())
        return graph.MatMul(name, matrix)

    action = graph.Add("fallback", OFFSETS)
    parts = {"state": (20, {18: 0.1, 19: 0.1}), "previous": (6, {5: 0.2}), "missing": (20, {2: 3})}
    for name, (width, weights) in (parts | {"memory": (2, {0: 1}), "fallback": (6, {3: 0.01})}).items():
        action = graph.Add(action, into_reheat(name, width, weights))
    return graph.model(action=action, next_memory=graph.Identity("memory"))


def air_handler(folder):
    """`ahu-v1` is steady, and keeps the rules. `ahu-v2` is restless, and breaks both."""
    plant = load_plant(write_plant(folder, AIR_HANDLER) / "plant.yaml")
    calm = np.array([2 if name == "fan" else value for name, value in CALM.items()], float)
    for version, model in {"ahu-v1": steady(), "ahu-v2": restless()}.items():
        write_bundle(folder / version, plant, model, None, np.tile(calm, (4, 1)), {})
    return folder
