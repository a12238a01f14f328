-- Runs a batch of requests in order, at one instant. It follows rules.lua in the same script, and
-- wire.rs writes its arguments and reads its reply.

local TAKE, SETTLE, RESET = 0, 2, 3
local NEVER, UNREADABLE = -1, -2
local STATE, PLAN, PART = '<Bddddddd', '<Bdddd', '<BBHHHddd'
local STATE_BYTES = 57
-- The end of a state, which is all that most writes change.
local USAGE, USAGE_OFFSET = '<ddd', '33'
-- Long logs end a batch early, and the client sends the rest again.
local MOST_WORK = 400000

local requests, KEYS, call, try, type = ARGV[1], KEYS, redis.call, redis.pcall, type
local deadline, key_count, plan_count, cursor = unpack('<dHH', requests)
-- Its callers have given up, so it must not be replayed. The reply is then the time alone.
if now > deadline then return pack('<d', now) end

local plans, rules = {}, {}
for index = 1, plan_count do
  local kind, count, period, capacity, delay_after
  kind, count, period, capacity, delay_after, cursor = unpack(PLAN, requests, cursor)
  rules[kind] = rules[kind] or (kind <= 2 and bucket() or kind <= 4 and window(kind == 4) or log())
  plans[index] = { kind = kind, rule = rules[kind], count = count, period = period, capacity = capacity, delay_after = delay_after }
end

-- By key number: the state, or false if it cannot be read; once it has changed, the time until it is
-- idle; and when the key expires, unless it must be written anew.
local states, changed, expiries = {}, {}, {}

local function fresh(plan)
  local s = { quota = plan, at = 0, used = 0, part = 0 }
  s.log = plan.rule.empty_log
  plan.rule.advance(s)
  return s
end

-- One read for the whole batch is quicker, but logs are too long to fetch ahead of need.
local fetched = key_count > 2 and not rules[5] and call('MGET', spread(KEYS, 1, key_count))
if fetched then
  -- MGET does not tell a missing key from one of another type.
  local missing = {}
  for key = 1, key_count do
    if not fetched[key] then missing[#missing + 1] = KEYS[key] end
  end
  if #missing > 0 and call('EXISTS', spread(missing)) > 0 then fetched = false end
end

local function load(key, plan)
  local stored
  if fetched then stored = fetched[key] else stored = try('GET', KEYS[key]) end
  if not stored then return fresh(plan) end
  if type(stored) ~= 'string' or #stored < STATE_BYTES then return false end
  local kind, count, period, capacity, expiry, at, used, part = unpack(STATE, stored)
  local quota, rule = plan, plan.rule
  if count ~= plan.count or period ~= plan.period or capacity ~= plan.capacity then
    if not (count >= 1 and period >= 1 and capacity >= 0 and count + period + capacity <= EXACT) then return false end
    quota = { kind = kind, rule = rule, count = count, period = period, capacity = capacity }
  end
  if not (kind == plan.kind and at >= 0 and used >= 0 and part >= 0 and at + used + part <= 3 * EXACT) then return false end
  local s = { quota = quota, at = at, used = used, part = part }
  if rule.empty_log then
    s.log, work = stored:sub(STATE_BYTES + 1), work + #stored
    if not rule.is_sound(s) then return false end
  elseif #stored > STATE_BYTES then
    return false
  end
  expiries[key] = expiry
  rule.advance(s)
  return s
end

local function store(key, s, until_idle)
  local quota = s.quota
  if s.log then quota.rule.log_debt(s) end
  if until_idle == 0 then return call('DEL', KEYS[key]) end
  -- Setting an expiry takes Redis four times as long as the write, so one is set with room to last.
  local expiry = expiries[key]
  local lasts = expiry and expiry * 1000 >= now + until_idle
  if lasts and not s.log then return call('SETRANGE', KEYS[key], USAGE_OFFSET, pack(USAGE, s.at, s.used, s.part)) end
  if not lasts then expiry = min(ceil((now + until_idle * 1.25) / 1000) + 1000, EXACT) end
  local value = pack(STATE, quota.kind, quota.count, quota.period, quota.capacity, expiry, s.at, s.used, s.part)
  call('SET', KEYS[key], value .. (s.log or ''), 'PXAT', expiry)
end

local function copy(s, extra)
  s = { quota = s.quota, at = s.at, used = s.used, part = s.part, log = s.log }
  if extra then s.quota.rule.charge(s, extra) end
  return s
end

local function adopt(key, s, plan)
  local old = s.quota
  if old.count == plan.count and old.period == plan.period and old.capacity == plan.capacity then return end
  if s.log then plan.rule.log_debt(s) end
  s.quota, expiries[key] = plan, nil
  plan.rule.requote(s, old, plan)
end

-- A key refills under the quota of its last charge, so that is what the wait is worked out under.
local function wait_for(s, plan, cost, ahead)
  if not s then return UNREADABLE end
  if cost == 0 then return 0 end
  local level = plan.capacity - cost
  if level < 0 then return NEVER end
  if ahead == 0 then return plan.rule.wait(s, level < plan.delay_after and level or plan.delay_after) end
  local wait = wait_for(copy(s, ahead), plan, cost, 0)
  -- On a leaky bucket, a cost that fits can still push the backlog past what goes undelayed.
  return wait > 0 and wait or wait_for(copy(s, ahead + cost - 1), plan, 1, 0)
end

-- The reply's numbers, packed once at the end: the time, then four for each part. They are set
-- one by one, since a multiple assignment runs backwards and would spill into the table's hash part.
local reply, size = { now }, 1

local function answer(times, wait, remaining, until_idle)
  for at = size, size + 4 * times - 1, 4 do
    reply[at + 1] = wait
    reply[at + 2] = remaining
    reply[at + 3] = until_idle
    reply[at + 4] = 0
  end
  size = size + 4 * times
end

-- What remains and the time until idle, once waiters have had the `ahead` tokens that they want.
local function standing(s, plan, ahead)
  if not s then return 0, 0 end
  if ahead > 0 then
    s, plan = copy(s, ahead), { rule = plan.rule, capacity = min(plan.capacity, plan.delay_after + 1), delay_after = plan.delay_after }
  end
  return plan.rule.room(s, plan), plan.rule.wait(s, 0)
end

-- Grants `cost`, and again up to `times` while there is room. Returns how many are left to judge.
local function grant(key, plan, cost, verb, ahead, times)
  local s, rule, keeps = states[key], plan.rule, verb == TAKE and cost > 0
  if not keeps then s = copy(s) end
  if s.quota ~= plan then adopt(key, s, plan) end
  local charge, wait, room, reply, at = rule.charge, rule.wait, rule.room, reply, size
  repeat
    local stamp = cost > 0 and charge(s, cost) or 0
    local remaining = room(s, plan)
    reply[at + 1] = 0
    reply[at + 2] = remaining
    reply[at + 3] = wait(s, 0)
    reply[at + 4] = stamp
    at, times = at + 4, times - 1
  until times == 0 or remaining < cost or not keeps or ahead > 0
  if keeps then changed[key] = reply[at - 1] end
  if ahead > 0 then reply[at - 2], reply[at - 1] = standing(s, plan, ahead) end
  size = at
  return times
end

while cursor <= #requests and work < MOST_WORK do
  local verb, parts, times, key, plan, cost, need, ahead
  verb, parts, times, key, plan, cost, need, ahead, cursor = unpack(PART, requests, cursor)
  plan = plans[plan]
  if states[key] == nil then states[key] = load(key, plan) end
  local s = states[key]

  if verb >= SETTLE then
    local marker, remember_ms, granted, stamp
    marker, remember_ms, granted, stamp, cursor = unpack('<Hddd', requests, cursor)
    -- The marker makes a request that the client sends twice count once.
    if (s or verb == RESET) and call('SET', KEYS[key_count + marker], '', 'NX', 'PX', remember_ms) then
      if verb == RESET then
        states[key], expiries[key] = fresh(plan), nil
      elseif cost < granted then
        plan.rule.refund(s, stamp, granted - cost)
      else
        if granted == 0 or plan.rule.wait(s, 0) == 0 then adopt(key, s, plan) end
        plan.rule.charge(s, cost - granted)
      end
      changed[key] = plan.rule.wait(states[key], 0)
    end
    answer(1, states[key] and 0 or UNREADABLE, 0, 0)
  elseif parts == 1 then
    -- A run of equal requests. After the first refusal, the rest get the same.
    while times > 0 do
      local wait = wait_for(s, plan, cost, ahead)
      if wait ~= 0 then
        answer(times, wait, standing(s, plan, ahead))
        break
      end
      times = grant(key, plan, cost, verb, ahead, times)
    end
  else
    local joint, passes, _ = {}, true, nil
    for index = 1, parts do
      if index > 1 then
        _, _, _, key, plan, cost, need, ahead, cursor = unpack(PART, requests, cursor)
        plan = plans[plan]
        if states[key] == nil then states[key] = load(key, plan) end
      end
      local wait = wait_for(states[key], plan, need, ahead)
      joint[index], passes = { key, plan, cost, ahead, wait }, passes and wait == 0
    end
    for _, part in ipairs(joint) do
      local key, plan, cost, ahead, wait = spread(part)
      if passes then grant(key, plan, cost, verb, ahead, 1) else answer(1, wait, standing(states[key], plan, ahead)) end
    end
  end
end

for key = 1, key_count do
  if changed[key] then store(key, states[key], changed[key]) end
end

return pack('<' .. ('d'):rep(size), spread(reply))
