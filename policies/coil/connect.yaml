# The tags of the simulated PLC that `bumpless plc` starts.
plant: coil
devices:
  ahu-1:
    at: modbus://127.0.0.1:5020/1
    read:
      supply:  {address: "holding:0", type: float32}
      target:  {address: "holding:2", type: int16, scale: 0.1}
      outdoor: {address: "holding:6", type: float32}
      fan:     "holding:8"
    applied: {valve: {address: "holding:4", type: float32}}
    write:   {valve: {address: "holding:10", type: float32}}
    remote: "coil:0"
    heartbeat: "holding:20"
