-- Stands before each of the other scripts. Every key of one service begins with the prefix.
local prefix, replica, known_epoch, known_calls = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local OWN = 4 -- a script's own arguments come after these
local clock = redis.call('TIME')
local now = string.format('%d.%06d', clock[1], clock[2])

-- A new epoch begins when the server has lost something: it was emptied, or it lacks calls that it has answered.
local epoch, calls = redis.call('GET', prefix .. 'epoch'), redis.call('INCR', prefix .. 'calls:' .. replica)
redis.call('EXPIRE', prefix .. 'calls:' .. replica, 86400)
if not epoch or (epoch == known_epoch and calls <= known_calls) then
  epoch = replica .. now
  redis.call('SET', prefix .. 'epoch', epoch)
end

-- One command for any number of items, of which Lua can pass only some thousands at a time.
local function call_for(items, command, key)
  local replies = {}
  for first = 1, #items, 2000 do
    local last, reply = math.min(first + 1999, #items), nil
    if key then
      reply = redis.call(command, key, unpack(items, first, last))
    else
      reply = redis.call(command, unpack(items, first, last))
    end
    if type(reply) == 'table' then
      for place, each in ipairs(reply) do
        replies[first + place - 1] = each
      end
    end
  end
  return replies
end

local function lines(text)
  local found = {}
  for line in string.gmatch(text, '[^\n]+') do
    found[#found + 1] = line
  end
  return found
end
