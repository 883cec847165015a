-- Writes each device's record, unless it is empty, and lets the device go. Returns those that the batch has lost.
-- With no hold to go by, because the epoch is not the batch's, a record is written where it is the later one.
local batch, batch_epoch, keep_s, horizon = ARGV[OWN + 1], ARGV[OWN + 2], ARGV[OWN + 3], ARGV[OWN + 4]
local devices = lines(ARGV[OWN + 5])
local holders = call_for(devices, 'HMGET', prefix .. 'held')
local freed, lost = {}, {}

local function rank(record) -- as `ids.is_later` does; a record begins with its id
  local id = string.sub(record, 6, 37)
  return (id < horizon and '1' or '0') .. id
end

for place, device in ipairs(devices) do
  local key, record, write = prefix .. 'memory:' .. device, ARGV[OWN + 5 + place], false
  if holders[place] == batch then
    freed[#freed + 1], write = device, true
  elseif epoch == batch_epoch then
    lost[#lost + 1] = place - 1
  else
    local stored = redis.call('GET', key)
    write = not stored or rank(stored) < rank(record)
  end
  if write and record ~= '' then
    redis.call('SET', key, record, 'EX', keep_s)
  end
end

call_for(freed, 'HDEL', prefix .. 'held')
redis.call('DEL', prefix .. 'batch:' .. batch)
return {epoch, calls, lost}
