-- One replica's heartbeat. It gives its status and its new events, and gets everyone's. The first to ask is the judge.
local status, batch, lease_ms, missed_ms = ARGV[OWN + 1], ARGV[OWN + 2], ARGV[OWN + 3], ARGV[OWN + 4]
local taken = ARGV[OWN + 5] == epoch and ARGV[OWN + 6] or 0

redis.call('PEXPIRE', prefix .. 'batch:' .. batch, lease_ms)
call_for(lines(ARGV[OWN + 7]), 'RPUSH', prefix .. 'events')

local judges = (redis.call('GET', prefix .. 'judge') or replica) == replica
if judges then
  redis.call('SET', prefix .. 'judge', replica, 'PX', missed_ms)
end

redis.call('SET', prefix .. 'status:' .. replica, status, 'PX', missed_ms)
redis.call('SADD', prefix .. 'replicas', replica)
local statuses = {}
for _, other in ipairs(redis.call('SMEMBERS', prefix .. 'replicas')) do
  local theirs = redis.call('GET', prefix .. 'status:' .. other)
  if not theirs then
    redis.call('SREM', prefix .. 'replicas', other)
  elseif other ~= replica then
    statuses[#statuses + 1] = theirs
  end
end

return {epoch, calls, judges and 1 or 0, statuses, redis.call('LRANGE', prefix .. 'events', taken, -1)}
