-- The operations that answer nothing, by name. Each takes a limit and its operands. See
-- src/engine/apply.

local numbers, Meter, Take = need('numbers'), need('meter/any'), need('take')
local minus = numbers.minus
local operations = {}

-- Charges without judging.
local function add_usage(limit, cost)
  local meter, extras = limit.state.meter, limit.state.extras
  if cost > 0 and meter.has_rate then
    Take.charge({ meter = meter, extras = next(extras) and extras, at = now }, cost)
    limit:remember_charge(cost)
    if extras.remembered then need('extras/remembered').add_window_debt(extras, meter, cost) end
  end
end

local function count_refund(limit, receipt, amount)
  local state = limit.state
  if next(state.extras) then need('extras/all').count_refund(state.extras, state.meter, receipt, amount) end
end

local function refund(limit, receipt, amount, refunded_since)
  local Refunds, meter, extras = need('extras/refunds'), limit.state.meter, limit.state.extras
  refunded_since = refunded_since or Refunds.since(extras.refunds, receipt)
  if not (refunded_since and receipt.at <= now and now < receipt.expires) then return end
  local idle_at = meter:idle_at(now)
  local given = meter:refund(now, receipt, amount, refunded_since)
  -- A lockout that began while this grant was open came from a charge that was never due.
  if given > 0 and amount == receipt.cost and extras.breaches then need('extras/all').undo_breach(extras) end
  -- Only on a bucket does one refund bear on another.
  if given > 0 and meter.kind == 'bucket' then Refunds.add(Refunds.kept_until(extras, idle_at), given) end
end

-- The count of work in flight, even if the quota has since become one of another kind.
local function in_flight_of(state)
  if state.meter.kind == 'in_flight' then return state.meter end
  return need('extras/remembered').find(state.extras, 'in_flight')
end

function operations.settle(limit, operands)
  local receipt = operands.receipt
  if operands.less > 0 then
    count_refund(limit, receipt, operands.less)
    return refund(limit, receipt, operands.less)
  end
  -- The debt belongs to the grant's plan, if the key is still under that.
  local is_under_grants_plan = receipt.expires > 0 and not limit.state.meter:is_idle(now)
  local has_quota = is_under_grants_plan or not limit:is_unlimited()
  if operands.more > 0 and not is_under_grants_plan then limit:adopt_quota() end
  if has_quota and limit.state.meter.has_rate then
    add_usage(limit, operands.more)
  elseif limit.state.extras.ceiling then
    -- No meter keeps the debt, but the server has counted it.
    need('extras/all').count_charge(limit.state.extras, nil, now, operands.more)
  end
end

-- Later bookings keep their times, so tokens freed before them could be used twice at once.
function operations.cancel(limit, receipt)
  local meter = limit.state.meter
  count_refund(limit, receipt, receipt.cost)
  if meter.kind ~= 'bucket' then return refund(limit, receipt, receipt.cost) end
  if meter:expiry(now) == receipt.expires then refund(limit, receipt, receipt.cost, 0) end
end

function operations.release(limit, operands)
  local in_flight = in_flight_of(limit.state)
  if in_flight then in_flight:release(operands.places, operands.number) end
end

function operations.renew(limit, operands)
  if not in_flight_of(limit.state) and limit.quota.kind == 'in_flight' then limit:adopt_quota() end
  local in_flight = in_flight_of(limit.state)
  if in_flight then
    in_flight:charge(now, operands.places)
    in_flight:hold(operands.number, operands.places, now + operands.lasts)
  end
end

function operations.pause(limit, duration)
  local extras = limit.state.extras
  extras.pause = { ends = math.max(extras.pause and extras.pause.ends or 0, now + duration) }
end

function operations.resume(limit)
  local extras = limit.state.extras
  extras.pause, extras.breaches, extras.ceiling, extras.slowdown = nil, nil, nil, nil
end

-- Work that is in flight goes on, so its places stay taken.
function operations.reset(limit)
  local Refunds, state = need('extras/refunds'), limit.state
  operations.resume(limit)
  need('extras/remembered').forget(state.extras)
  if not state.meter.has_rate then return end
  Refunds.void(Refunds.kept_until(state.extras, state.meter:idle_at(now)))
  state.meter = Meter.new(state.meter, now)
end

function operations.set_quota(limit, operands)
  local own = operands.lasts > 0 and operands.quota and Meter.copy(operands.quota) or nil
  if own then own.ends = now + operands.lasts end
  limit.state.extras.own_quota = own
  limit:change_quota(own or limit.rules.quota)
end

function operations.sync(limit, count)
  limit:adopt_quota()
  local meter, allowed = limit.state.meter, minus(count.remaining, count.in_flight)
  if count.reset_after then
    -- A grant of this very instant may have come before the reply, unless there has been none.
    local is_unused = not limit.state.extras.ceiling and meter:is_idle(now)
    local since = is_unused and now or now + 1
    local reply = { said = count.remaining, allowed = allowed, charged = 0, since = since, ends = now + count.reset_after }
    need('extras/all').lower_ceiling(limit.state.extras, reply)
  elseif not limit:is_unlimited() then
    add_usage(limit, minus(minus(meter.capacity, meter:used(now)), allowed))
  end
end

function operations.slow_down(limit)
  limit:adopt_quota()
  local meter, extras = limit.state.meter, limit.state.extras
  if meter.has_rate then extras.slowdown = need('extras/slowdown').after_refusal(extras.slowdown, meter) end
end

function operations.claim(limit, operands)
  need('extras/all').set_claim(limit.state.extras, operands, operands.cost)
end

return operations
