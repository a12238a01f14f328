-- Runs a batch of requests in order, at one instant. It follows rules.lua in the same script, and
-- wire.rs writes its arguments and reads its reply.

local TAKE, PEEK, SETTLE, RESET = 0, 1, 2, 3
local NEVER, UNREADABLE = -1, -2
local STATE, PLAN, PART, ANSWER = '<Bdddddd', '<Bdddd', '<BBHHHddd', '<dddd'

local requests = ARGV[1]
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

local function fresh(plan)
  local s = { quota = plan, at = 0, used = 0, part = 0, log = plan.rule.empty_log or '', changed = false }
  plan.rule.advance(s)
  return s
end

-- A key's state, or false if what is stored there cannot be read.
local function load(key, plan)
  local stored = redis.pcall('GET', key)
  if not stored then return fresh(plan) end
  if type(stored) ~= 'string' or #stored < 49 then return false end
  local kind, count, period, capacity, at, used, part = unpack(STATE, stored)
  local quota, rule = plan, plan.rule
  if count ~= plan.count or period ~= plan.period or capacity ~= plan.capacity then
    if not (count >= 1 and period >= 1 and capacity >= 0 and count + period + capacity <= EXACT) then return false end
    quota = { kind = kind, rule = rule, count = count, period = period, capacity = capacity }
  end
  if not (kind == plan.kind and at >= 0 and used >= 0 and part >= 0 and at + used + part <= 3 * EXACT) then return false end
  local s = { quota = quota, at = at, used = used, part = part, log = #stored > 49 and stored:sub(50) or '', changed = false }
  if rule.is_sound and not rule.is_sound(s) or not rule.is_sound and #stored > 49 then return false end
  rule.advance(s)
  return s
end

local states = {}

local function state_of(key, plan)
  if states[key] == nil then states[key] = load(KEYS[key], plan) end
  return states[key]
end

local function adopt(s, plan)
  local old = s.quota
  s.quota = plan
  if old.count ~= plan.count or old.period ~= plan.period or old.capacity ~= plan.capacity then
    plan.rule.requote(s, old, plan)
  end
end

local function copy(s)
  return { quota = s.quota, at = s.at, used = s.used, part = s.part, log = s.log }
end

-- A key refills under the quota of its last charge, so that is what the wait is worked out under.
local function wait_for(s, plan, cost, ahead)
  if not s then return UNREADABLE end
  if cost == 0 then return 0 end
  if cost > plan.capacity then return NEVER end
  if ahead > 0 then
    s = copy(s)
    plan.rule.charge(s, ahead)
  end
  return plan.rule.wait(s, min(plan.capacity - cost, plan.delay_after))
end

local function report(s, plan, wait, stamp)
  return pack(ANSWER, wait, s and plan.rule.room(s, plan) or 0, s and plan.rule.wait(s, 0) or 0, stamp)
end

-- Charges `cost`, to a copy unless `keeps`.
local function grant(s, plan, cost, keeps)
  if keeps and cost > 0 then s.changed = true else s = copy(s) end
  if s.quota ~= plan then adopt(s, plan) end
  return report(s, plan, 0, cost > 0 and plan.rule.charge(s, cost) or 0)
end

local reply, size = { pack('<d', now) }, 1

while cursor <= #requests do
  local verb, parts, times, key, plan, cost, need, ahead
  verb, parts, times, key, plan, cost, need, ahead, cursor = unpack(PART, requests, cursor)
  plan = plans[plan]
  local s = state_of(key, plan)

  if verb >= SETTLE then
    local marker, remember_ms, granted, stamp
    marker, remember_ms, granted, stamp, cursor = unpack('<Hddd', requests, cursor)
    -- The marker makes a request that the client sends twice count once.
    if (s or verb == RESET) and redis.call('SET', KEYS[key_count + marker], '', 'NX', 'PX', remember_ms) then
      if verb == RESET then
        s = fresh(plan)
        states[key] = s
      elseif cost < granted then
        plan.rule.refund(s, stamp, granted - cost)
      else
        if granted == 0 or plan.rule.wait(s, 0) == 0 then adopt(s, plan) end
        plan.rule.charge(s, cost - granted)
      end
      s.changed = true
    end
    size = size + 1
    reply[size] = pack(ANSWER, (s or verb == RESET) and 0 or UNREADABLE, 0, 0, 0)
  elseif parts == 1 then
    -- A run of equal requests. After the first refusal, the rest get the same.
    local wait = 0
    for _ = 1, times do
      size = size + 1
      if wait == 0 then
        wait = wait_for(s, plan, cost, ahead)
        reply[size] = wait == 0 and grant(s, plan, cost, verb == TAKE) or report(s, plan, wait, 0)
      else
        reply[size] = reply[size - 1]
      end
    end
  else
    local joint, passes, _ = {}, true, nil
    for index = 1, parts do
      if index > 1 then
        _, _, _, key, plan, cost, need, ahead, cursor = unpack(PART, requests, cursor)
        plan = plans[plan]
        s = state_of(key, plan)
      end
      joint[index] = { s, plan, wait_for(s, plan, need, ahead), cost }
      passes = passes and joint[index][3] == 0
    end
    for _, part in ipairs(joint) do
      size = size + 1
      reply[size] = passes and grant(part[1], part[2], part[4], verb == TAKE) or report(part[1], part[2], part[3], 0)
    end
  end
end

for key = 1, key_count do
  local s = states[key]
  if s and s.changed then
    local quota = s.quota
    local until_idle = quota.rule.wait(s, 0)
    if until_idle == 0 then
      redis.call('DEL', KEYS[key])
    else
      local stored = pack(STATE, quota.kind, quota.count, quota.period, quota.capacity, s.at, s.used, s.part) .. s.log
      -- Formatted here, since Redis takes far longer to print a double.
      redis.call('SET', KEYS[key], stored, 'PXAT', string.format('%d', min(ceil((now + until_idle) / 1000), EXACT)))
    end
  end
end

return table.concat(reply)
