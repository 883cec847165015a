-- Writes each device's memory, unless it is empty, and lets the device go. Returns those that the round has lost.
local round, keep_s, devices = ARGV[2], ARGV[3], lines(ARGV[4])
local present = epoch()
if present ~= ARGV[5] then
  return {present, {}} -- the holds went with the epoch, and the next round looks in the log
end

local holders = call_for(devices, 'HMGET', prefix .. 'held')
local kept, lost = {}, {}

for place, device in ipairs(devices) do
  local memory = ARGV[5 + place]
  if holders[place] ~= round then
    lost[#lost + 1] = place - 1
  else
    kept[#kept + 1] = device
    if memory ~= '' then
      redis.call('SET', prefix .. 'device:' .. device, memory, 'EX', keep_s)
    end
  end
end

call_for(kept, 'HDEL', prefix .. 'held')
redis.call('DEL', prefix .. 'round:' .. round)
return {present, lost}
