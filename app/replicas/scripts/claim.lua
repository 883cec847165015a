-- Holds each device for one round, unless another round that is still alive has it, and reads its memory.
local round, lease_ms, devices = ARGV[2], ARGV[3], lines(ARGV[4])
local holders = call_for(devices, 'HMGET', prefix .. 'held')
local alive, busy, abandoned, holds, keys = {}, {}, {}, {}, {}

for place, device in ipairs(devices) do
  local holder = holders[place]
  if holder and alive[holder] == nil then
    alive[holder] = redis.call('EXISTS', prefix .. 'round:' .. holder) == 1
  end
  if holder and alive[holder] then
    busy[#busy + 1] = place - 1
  else
    if holder then
      abandoned[#abandoned + 1] = place - 1
    end
    holds[#holds + 1] = device
    holds[#holds + 1] = round
    keys[#keys + 1] = prefix .. 'device:' .. device
  end
end

redis.call('SET', prefix .. 'round:' .. round, 1, 'PX', lease_ms)
call_for(holds, 'HSET', prefix .. 'held')
return {epoch(), now, busy, abandoned, call_for(keys, 'MGET')}
