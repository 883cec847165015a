-- One replica's heartbeat. It gives its status and its new events, and gets everyone's. The first to ask is the judge.
local name, status, round, lease_ms, judge_ms = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local present = epoch()
local taken = ARGV[7] == present and ARGV[8] or 0

redis.call('PEXPIRE', prefix .. 'round:' .. round, lease_ms)
call_for(lines(ARGV[9]), 'RPUSH', prefix .. 'events')

local judges = (redis.call('GET', prefix .. 'judge') or name) == name
if judges then
  redis.call('SET', prefix .. 'judge', name, 'PX', judge_ms)
end

redis.call('SET', prefix .. 'replica:' .. name, status, 'PX', judge_ms)
redis.call('SADD', prefix .. 'replicas', name)
local others = {}
for _, other in ipairs(redis.call('SMEMBERS', prefix .. 'replicas')) do
  local theirs = redis.call('GET', prefix .. 'replica:' .. other)
  if not theirs then
    redis.call('SREM', prefix .. 'replicas', other)
  elseif other ~= name then
    others[#others + 1] = theirs
  end
end

return {present, judges and 1 or 0, others, redis.call('LRANGE', prefix .. 'events', taken, -1)}
