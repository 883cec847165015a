"""Simulators of the shipped plants, as Gymnasium environments. Importing this package registers them.

Observations and actions are in engineering units, in the order of the plant file. Each step's `info` says under
`limit_broken` whether the process itself, as opposed to an action, went past a limit.
"""

import gymnasium

gymnasium.register("tclab-heater", "bumpless.simulators.heater:Heater", max_episode_steps=360)
gymnasium.register("example-setpoint-control", "bumpless.simulators.setpoint:PressureMain", max_episode_steps=168)
gymnasium.register("air-handler-coil", "bumpless.simulators.coil:Coil", max_episode_steps=750)
