-- For wrk. Arguments: a file with one body on each line, a key, and how many devices take turns.
local heads, tails, devices, sent = {}, {}, 0, 0

function init(args)
  wrk.headers["Content-Type"] = "application/json"
  wrk.headers["Authorization"] = "Bearer " .. args[2]
  devices = tonumber(args[3])
  for body in io.lines(args[1]) do
    local whole = wrk.format("POST", nil, nil, body)
    local at = whole:find("DEVICE", 1, true)
    heads[#heads + 1], tails[#tails + 1] = whole:sub(1, at - 1), whole:sub(at + 6)
  end
end

function request()
  sent = sent + 1
  local line = sent % #heads + 1
  return heads[line] .. string.format("d%05d", sent % devices) .. tails[line]
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"per_second": %f, "median_ms": %f, "p99_ms": %f, "requests": %d, "errors": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1000, latency:percentile(99) / 1000,
    summary.requests, errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end
