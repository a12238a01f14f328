-- One limit during one operation, and the operations that ask for tokens. See src/engine/apply.
--
-- A limit is its `state` ({ meter, extras, is_changed }), the caller's `rules`, and the `quota` that
-- the caller goes by, which the meter may not be under yet.

local Meter, Take = need('meter/any'), need('take')
local Limit = {}
Limit.__index = Limit

-- The most lateness of a timer that a leaky bucket makes up for.
local MOST_CATCH_UP = 25000
local NEVER_FITS = 1

function Limit.new(state, rules)
  local own = not rules.is_named and state.extras.own_quota
  return setmetatable({ state = state, rules = rules, quota = own or rules.quota }, Limit)
end

function Limit:is_unlimited()
  return self.quota.kind == 'unlimited'
end

function Limit:change_quota(quota)
  local state = self.state
  if state.meter:is_under(quota) then return end
  if next(state.extras) == nil and state.meter:is_idle(now) then
    state.meter = Meter.new(quota, now)
  else
    need('change')(state, quota)
  end
  state.is_changed = true
end

-- Moves the state to the caller's quota. A call without limit leaves it as it is.
function Limit:adopt_quota()
  if not self:is_unlimited() then self:change_quota(self.quota) end
end

function Limit:on_a_copy()
  local state = { meter = self.state.meter:copy(), extras = Meter.copy(self.state.extras) }
  return setmetatable({ state = state, rules = self.rules, quota = self.quota }, Limit)
end

-- The limit under the caller's quota, with the state left where it was.
function Limit:without_moving()
  if self:is_unlimited() or self.state.meter:is_under(self.quota) then return self end
  local moved = self:on_a_copy()
  moved:adopt_quota()
  return moved
end

function Limit:view(at, ahead)
  local meter, extras = self.state.meter, self.state.extras
  if self:is_unlimited() then meter = Meter.new(self.quota, at) end
  local undelayed = meter.kind == 'bucket' and self.rules.delay_after or nil
  return { meter = meter, extras = next(extras) and extras, at = at, ahead = ahead, undelayed = undelayed }
end

function Limit:take_as_of(at, request, mode)
  return Take.decide(self:view(at, request.ahead), request, mode)
end

-- A waiter on a leaky bucket is charged as of the moment that it was due.
function Limit:take_with_catch_up(request, mode)
  local meter, extras = self.state.meter, self.state.extras
  local is_leaky = meter.kind == 'bucket' and self.rules.delay_after
  local lag = request.has_waited and MOST_CATCH_UP or extras.catch_up and extras.catch_up.lag
  if not (is_leaky and request.turn and mode == 'charge' and lag) then return self:take_as_of(now, request, mode) end

  local earliest = math.max(now - lag, meter.charged_at)
  local due = math.min(earliest + (self:take_as_of(earliest, request, 'peek').wait or 0), now)
  local reply = self:take_as_of(due, request, mode)
  if reply.reason then return self:take_as_of(now, request, mode) end
  extras.catch_up = due < now and { lag = now - due, ends = now + MOST_CATCH_UP } or nil
  return reply
end

function Limit:remember_charge(cost)
  local meter, extras = self.state.meter, self.state.extras
  if meter.kind == 'bucket' and extras.remembered then need('extras/remembered').follow(extras, meter, cost) end
end

function Limit:after_grant(request, receipt)
  local state = self.state
  if request.turn and state.extras.claim then need('extras/all').set_claim(state.extras, request.turn, 0) end
  state.is_changed = true
  if self:is_unlimited() then
    -- Only a server's count has been charged, if there is one, and a refund there needs the time.
    receipt.at, receipt.refunds_before = state.extras.ceiling and receipt.at or 0, 0
    return
  end
  if state.meter.kind == 'in_flight' and request.holder then
    state.meter:hold(request.holder, receipt.cost, now + request.held_for)
    receipt.note = request.holder
  end
  self:remember_charge(receipt.cost)
end

-- A key's own quota refuses nothing once it has ended.
function Limit:end_wait_with_own_quota(reply)
  local own = not self.rules.is_named and self.state.extras.own_quota
  local is_by_quota = reply.reason == EXHAUSTED or reply.reason == NEVER_FITS
  if own and is_by_quota and own.ends - now < reply.wait then
    reply.reason, reply.wait = EXHAUSTED, own.ends - now
  end
  return reply
end

function Limit:take(request, mode)
  if mode == 'peek' or request.most == 0 then
    return self:end_wait_with_own_quota(self:without_moving():take_as_of(now, request, 'peek'))
  end
  self:adopt_quota()
  local reply = self:take_with_catch_up(request, mode)
  local would_wait = request.turn or request.mode == 'reserve'
  if reply.reason == EXHAUSTED and request.lockout and not would_wait then
    need('extras/all').record_breach(self.state.extras, request.lockout)
    self.state.is_changed = true
    reply = self:take_as_of(now, request, mode)
  end
  if reply.receipt then self:after_grant(request, reply.receipt) end
  -- A booking keeps its time, so tokens refunded ahead of it could be used twice at once.
  if mode == 'reserve' and reply.receipt and reply.delay > 0 then
    local Refunds = need('extras/refunds')
    Refunds.void(Refunds.kept_until(self.state.extras, self.state.meter:idle_at(now)))
  end
  return self:end_wait_with_own_quota(reply)
end

function Limit:usage(ahead)
  local view = self:without_moving():view(now, ahead)
  local reply = Take.balance(view, 0)
  reply.debt = view.meter:debt_at(now)
  reply.used = view.meter:used(now) - reply.debt
  reply.pause_left = view.extras and need('extras/all').pause_left(view.extras, now) or 0
  reply.own_quota = self.state.extras.own_quota
  reply.last_quota = not self.state.meter:is_idle(now) and self.state.meter
  return reply
end

return Limit
