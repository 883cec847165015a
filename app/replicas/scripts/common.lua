-- Stands before each of the other scripts. Every key of one service begins with the prefix.
local prefix = ARGV[1]
local clock = redis.call('TIME')
local now = string.format('%d.%06d', clock[1], clock[2])

-- It changes when the server is emptied, restarted or replaced, after which what it holds may be out of date.
local function epoch()
  local run = string.sub(string.match(redis.call('INFO', 'server'), 'run_id:(%x+)'), 1, 8)
  local known = redis.call('GET', prefix .. 'epoch')
  if not known or string.sub(known, 1, #run) ~= run then
    known = run .. now
    redis.call('SET', prefix .. 'epoch', known)
  end
  return known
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
