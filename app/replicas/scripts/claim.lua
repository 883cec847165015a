-- Holds each device for one batch, unless another batch that is still alive has it, and reads its memory.
local batch, lease_ms, devices = ARGV[OWN + 1], ARGV[OWN + 2], lines(ARGV[OWN + 3])
local holders = call_for(devices, 'HMGET', prefix .. 'held')
local alive, busy, holds, keys = {}, {}, {}, {}

for place, device in ipairs(devices) do
  local holder = holders[place]
  if holder and alive[holder] == nil then
    alive[holder] = redis.call('EXISTS', prefix .. 'batch:' .. holder) == 1
  end
  if holder and alive[holder] then
    busy[#busy + 1] = place - 1
  else
    holds[#holds + 1] = device
    holds[#holds + 1] = batch
    keys[#keys + 1] = prefix .. 'memory:' .. device
  end
end

redis.call('SET', prefix .. 'batch:' .. batch, 1, 'PX', lease_ms)
call_for(holds, 'HSET', prefix .. 'held')
return {epoch, calls, now, busy, call_for(keys, 'MGET')}
