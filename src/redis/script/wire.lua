-- Reads requests and writes answers. src/redis/wire is the other end, and describes both.

local wire = {}

local USAGE, DONE, UNREADABLE, NEEDS_CALENDAR = 2, 3, 5, 6
local KINDS = { [0] = 'unlimited', 'bucket', 'fixed_window', 'sliding_window', 'sliding_log', 'in_flight' }
local MODES = { [0] = 'charge', 'reserve', 'check', 'peek' }
local OPERATIONS = {
  [0] = 'take', 'take', 'usage', 'settle', 'cancel', 'release', 'renew', 'pause', 'resume', 'reset',
  'set_quota', 'sync', 'slow_down', 'claim', 'take', 'take',
}
local NO_RECEIPT = { cost = 0, at = 0, expires = 0, note = 0, refunds_before = 0 }
local NO_QUOTA = { count = 0, period = 0, capacity = 0 }
-- Zeros at the end of a step's numbers are not sent.
local ZEROS = { __index = function() return 0 end }

-- A number that may be absent is sent one higher, and zero is none.
local function optional(number)
  return number > 0 and number - 1 or nil
end

local rules_at = {}

local function read_rules(offset)
  if rules_at[offset] then return rules_at[offset] end
  local algorithm, count, period, capacity, _, delay_after, kind, is_named, calendar, text =
    unpack(RULES .. 'BBHc0Hc0', argument, offset)
  local quota = { kind = KINDS[kind], count = count, period = period, capacity = capacity }
  if kind == 0 then quota.capacity = math.huge end
  if calendar ~= '' then quota.calendar = calendar end
  if text ~= '' then quota.text = text end
  rules_at[offset] = { algorithm = algorithm, quota = quota, is_named = is_named == 1, delay_after = optional(delay_after) }
  return rules_at[offset]
end

-- If there are holders, their numbers come last: one for each of the `times`.
local function read_take(n, times)
  local holders = n[2] > 0 and {} or nil
  for index = holders and times or 0, 1, -1 do holders[index] = table.remove(n) end
  local take = { least = n[1] - n[3], most = n[1], mode = MODES[n[4]], ahead = n[5], is_repeat = n[6] == 1 }
  take.holders, take.held_for = holders, optional(n[2])
  if n[7] > 0 then take.turn, take.has_waited = { priority = n[7] - 1, arrival = n[8] }, n[9] == 1 end
  if n[10] == 1 then take.lockout = { first = n[11], most = n[12], forgiven_after = n[13] } end
  return take
end

-- The operands, and the number of the marker if the operation has one.
local function read_operands(operation, n, times)
  if operation == 'take' then return read_take(n, times) end
  if operation == 'usage' or operation == 'pause' then return n[1] end
  if operation == 'renew' then return { places = n[1], number = n[2], lasts = n[3] } end
  if operation == 'claim' then return { cost = n[1], priority = n[2], arrival = n[3] } end
  if operation == 'sync' then return { remaining = n[1], in_flight = n[2], reset_after = optional(n[3]) } end
  if operation == 'set_quota' then
    return { quota = n[1] > 0 and read_rules(n[1]).quota, lasts = optional(n[2]) or math.huge }
  end
  local marker = n[1] > 0 and { number = n[1], lasts_ms = n[2] } or nil
  if operation == 'release' then return { places = n[3], number = optional(n[4]) }, marker end
  local receipt = { cost = n[3], at = n[4], expires = n[5], note = n[6], refunds_before = n[7] }
  if operation == 'settle' then return { receipt = receipt, more = n[8], less = n[9] }, marker end
  return receipt, marker
end

-- A request's steps, how many times in a row it was made, and where the next one starts.
function wire.read_request(cursor)
  local steps = {}
  while true do
    local code, step_count, times, key, rules_at, more_numbers, first, after = unpack(STEP, argument, cursor)
    local numbers = { first, unpack('<' .. ('d'):rep(more_numbers), argument, after) }
    cursor = table.remove(numbers)
    local operands, marker = read_operands(OPERATIONS[code], setmetatable(numbers, ZEROS), times)
    steps[#steps + 1] = { operation = OPERATIONS[code], key = key, rules = read_rules(rules_at), operands = operands, marker = marker }
    if #steps == step_count then return steps, times, cursor end
  end
end

function wire.read_calendars()
  local starts = {}
  local _, _, _, _, cursor = unpack('<dHBI4I4', argument)
  while cursor < first_step do
    local name, number, start
    name, number, start, cursor = unpack('<Hc0dd', argument, cursor)
    starts[name] = starts[name] or {}
    starts[name][number] = start
  end
  return starts
end

function wire.answer(reply)
  if not reply then return pack('B', DONE) end
  if reply.delay then
    local receipt = reply.receipt or NO_RECEIPT
    return pack(GRANT, GRANTED, reply.capacity, reply.remaining, reply.reset_after, reply.delay,
      receipt.cost, receipt.at, receipt.expires, receipt.note, receipt.refunds_before)
  end
  local own = reply.own_quota and reply.own_quota.text or ''
  local last = reply.last_quota or NO_QUOTA
  local calendar = last.calendar or ''
  return pack('<BddddddHc0BdddHc0', USAGE, reply.capacity, reply.remaining, reply.reset_after, reply.used, reply.debt,
    reply.pause_left, #own, own, reply.last_quota and 1 or 0, last.count, last.period, last.capacity, #calendar, calendar)
end

function wire.refusal(reply, step)
  return pack(REFUSAL, REFUSED, step - 1, reply.reason, reply.wait, reply.capacity, reply.remaining, reply.reset_after)
end

local function text_answer(code, text)
  return pack(TEXT, code, #text, text)
end

-- Each of these three ends the request with an answer of its own.

function wire.fail(message)
  error({ answer = text_answer(FAILED, message) })
end

function wire.unreadable(key_name)
  error({ answer = text_answer(UNREADABLE, key_name), is_unreadable = true })
end

-- `wanted` is a time, or else a window's number.
function wire.ask_for_calendar(name, wanted, is_time)
  error({ answer = text_answer(NEEDS_CALENDAR, name) .. pack('<dB', wanted, is_time and 1 or 0), is_question = true })
end

return wire
