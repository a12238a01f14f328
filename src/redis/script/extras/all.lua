-- What a limit holds beside its meter, as in src/engine/extras. Each part is a field of one table,
-- and lapses by itself.

local numbers = need('numbers')
local min, max, minus, NEVER = math.min, math.max, numbers.minus, numbers.NEVER
local Extras = {}

local LOCKED_OUT, PAUSED = 3, 4
-- Longer than the second for which a store's first waiter sleeps at most.
local CLAIM_LASTS = 1500000
-- Servers round their reset up to a second, so two this close are the same one.
local SAME_RESET = 1000000
-- The turn of a caller who has not lined up.
local LAST_TURN = { priority = 1, arrival = numbers.EXACT }
-- The parts that lapse at their `ends`.
local TIMED = { 'pause', 'own_quota', 'breaches', 'ceiling', 'slowdown', 'claim', 'catch_up', 'refunds', 'incomplete' }

function Extras.tidy(extras)
  for _, name in ipairs(TIMED) do
    if extras[name] and extras[name].ends <= now then extras[name] = nil end
  end
  if extras.remembered or extras.debt then need('extras/remembered').tidy(extras) end
end

-- Redis's clock was set back by at least `step`. Receipts keep their times, so what they are
-- compared with does too.
function Extras.move_deadlines_back(extras, meter, step)
  for _, name in ipairs(TIMED) do
    if extras[name] and name ~= 'refunds' then extras[name].ends = extras[name].ends - step end
  end
  local breaches, slowdown = extras.breaches, extras.slowdown
  if breaches then breaches.locked_until = breaches.locked_until - step end
  if slowdown then slowdown.since, slowdown.next_at = slowdown.since - step, slowdown.next_at - step end
  local in_flight = meter.kind == 'in_flight' and meter or need('extras/remembered').find(extras, 'in_flight')
  for _, held in pairs(in_flight and in_flight.holders or {}) do held[2] = held[2] - step end
end

-- When the last part lapses.
function Extras.lapses_at(extras)
  local last = now
  for _, name in ipairs(TIMED) do
    if extras[name] then last = max(last, extras[name].ends) end
  end
  return max(last, Extras.usage_lapses_at(extras))
end

-- When the last part lapses that bears on how the meter is moved to another quota.
function Extras.usage_lapses_at(extras)
  local last = max(extras.refunds and extras.refunds.ends or now, extras.debt and extras.debt:idle_at(now) or now)
  for _, meter in ipairs(extras.remembered or {}) do last = max(last, meter:idle_at(now)) end
  return last
end

-- What is left of a pause or a lockout.
function Extras.pause_left(extras, at)
  local paused_until = extras.pause and extras.pause.ends or 0
  return minus(max(paused_until, extras.breaches and extras.breaches.locked_until or 0), at)
end

local function left_under(ceiling)
  return minus(ceiling.allowed, ceiling.charged)
end

-- Why and for how long `cost` is held up. `meter` is given if a slowdown applies to it.
function Extras.hold_up(extras, meter, at, ahead, cost)
  local reason, ends = EXHAUSTED, 0
  if extras.slowdown and meter then ends = need('extras/slowdown').next_after(extras.slowdown, meter, at, ahead) end
  if extras.ceiling and ahead + cost > left_under(extras.ceiling) then ends = max(ends, extras.ceiling.ends) end
  if extras.breaches and extras.breaches.locked_until >= ends then reason, ends = LOCKED_OUT, extras.breaches.locked_until end
  if extras.pause and extras.pause.ends >= ends then reason, ends = PAUSED, extras.pause.ends end
  return reason, minus(ends, at)
end

-- The largest cost that no part would hold up, once `extra` has been charged.
function Extras.most_allowed(extras, at, extra)
  local is_paced = extras.slowdown and (extras.slowdown.next_at > at or extra > 0)
  if is_paced or Extras.pause_left(extras, at) > 0 then return 0 end
  return extras.ceiling and minus(left_under(extras.ceiling), extra) or NEVER
end

-- `meter` is the one that has taken the charge, if any has.
function Extras.count_charge(extras, meter, at, cost)
  if extras.ceiling then extras.ceiling.charged = extras.ceiling.charged + cost end
  if extras.slowdown and meter and meter.has_rate then need('extras/slowdown').count_charge(extras.slowdown, meter, at, cost) end
end

function Extras.count_refund(extras, meter, receipt, amount)
  local ceiling = extras.ceiling
  if ceiling and ceiling.since <= receipt.at then ceiling.charged = minus(ceiling.charged, amount) end
  -- Later callers were paced behind this one, so only the last charge can be undone.
  local undoes_last = amount == receipt.cost and meter.charged_at == receipt.at
  if extras.slowdown and meter.has_rate and undoes_last then
    need('extras/slowdown').undo_charge(extras.slowdown, meter, receipt.at, amount)
  end
end

local function is_before(turn, other)
  return turn.priority < other.priority or (turn.priority == other.priority and turn.arrival < other.arrival)
end

-- The tokens that a caller must leave for a more senior waiter elsewhere.
function Extras.claimed(extras, turn)
  return extras.claim and is_before(extras.claim, turn or LAST_TURN) and extras.claim.cost or 0
end

function Extras.set_claim(extras, turn, cost)
  local claim = extras.claim
  if claim and is_before(claim, turn) then return end
  if cost > 0 then
    extras.claim = { priority = turn.priority, arrival = turn.arrival, cost = cost, ends = now + CLAIM_LASTS }
  elseif claim and not is_before(turn, claim) then
    extras.claim = nil
  end
end

function Extras.record_breach(extras, lockout)
  local earlier = extras.breaches
  if earlier and earlier.locked_until > now then return end
  local repeats = earlier and earlier.count or 0
  local locked_until = now + min(lockout.first * 2 ^ min(repeats, 64), lockout.most)
  extras.breaches = { count = repeats + 1, locked_until = locked_until, ends = locked_until + lockout.forgiven_after }
end

-- Takes back the breach that the key is locked out for, if it is.
function Extras.undo_breach(extras)
  local breaches = extras.breaches
  if breaches.locked_until <= now then return end
  local ends = now + (breaches.ends - breaches.locked_until)
  extras.breaches = breaches.count > 1 and { count = breaches.count - 1, locked_until = now, ends = ends } or nil
end

-- A server's count only falls until its reset, so a reply with no lower count is an old one.
function Extras.lower_ceiling(extras, reply)
  local earlier = extras.ceiling
  if earlier then
    if reply.ends + SAME_RESET < earlier.ends or reply.said >= earlier.said then return end
    if reply.ends <= earlier.ends + SAME_RESET then reply.ends = min(reply.ends, earlier.ends) end
  end
  extras.ceiling = reply
end

return Extras
