-- Posts the JSON rows of a file in turn, each under an id of its own.
local rows, sent, run = {}, 0, nil

function init(arguments)
  for line in io.lines(arguments[1]) do rows[#rows + 1] = line:sub(2) end
  run = arguments[2]
  wrk.headers["Authorization"] = "Bearer " .. arguments[3]
  wrk.headers["Content-Type"] = "application/json"
end

function request()
  sent = sent + 1
  local id = string.format('{"id":"%08x-%s-%d",', math.random(0, 2 ^ 31), run, sent)
  return wrk.format("POST", nil, nil, id .. rows[sent % #rows + 1])
end

function done(summary)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests, summary.duration, failed)
end
