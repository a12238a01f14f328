-- Moves a limit to another quota, so that it locks nobody out and mints nothing. The engine's
-- change.rs explains each step.

local numbers, Meter = need('numbers'), need('meter/any')
local Remembered, Refunds = need('extras/remembered'), need('extras/refunds')
local min, max = math.min, math.max

local function last_charge(meter, extras)
  local last = meter.charged_at
  for _, known in ipairs(extras.remembered or {}) do last = max(last, known.charged_at) end
  return min(last, now)
end

-- What a log has logged of the remembered debt leaves its entries, or it would count twice.
local function unlog_debt(old, debt)
  if old.kind == 'sliding_log' and debt and now - debt.charged_at < old.period then
    old:owe_again(numbers.minus(debt:used(now), old.debt), debt.charged_at)
  end
end

-- The debt that the new meter starts with.
local function carry_debt(old, extras)
  local earlier, present = extras.debt and extras.debt:used(now) or 0, old:debt_at(now)
  if old.has_rate and present > earlier then
    extras.debt = Meter.new({ kind = 'bucket', count = old.count, period = old.period, capacity = 0 }, now)
    extras.debt:charge(now, present)
  elseif extras.debt then
    extras.debt:charge(now, 0)
  end
  return max(present, earlier)
end

-- What the idle meter `new` would hold now, had it been charged `tokens` at the last charge.
local function charged(new, tokens)
  local meter = new:copy()
  meter:charge(new.charged_at, tokens)
  meter:advance(now)
  return meter
end

-- The old meter's usage as a meter like `new` counts it. If that is another way of counting, the
-- old meter is remembered.
local function counted_like(old, new, debt, extras)
  if old:is_like(new) then return old end
  old = Remembered.merged_with(extras, old)
  local carried
  if old.kind == 'sliding_log' and new.kind == 'sliding_log' then
    carried = old:with_period(new.period, now)
  elseif old.kind == 'in_flight' or new.kind == 'in_flight' then
    carried = charged(new, 0)
  else
    carried = charged(new, min(numbers.minus(old:used(now), debt), new.capacity))
    if debt > 0 and new.kind ~= 'sliding_log' then carried:charge(now, debt) end
  end
  Remembered.keep(extras, old:summary())
  return carried
end

return function(state, quota)
  local old, extras = state.meter, state.extras
  local new = Meter.new(quota, last_charge(old, extras))
  state.meter = new
  local refundable_until = old.has_rate and old:idle_at(now) or now
  local keeps_pace = old:is_like(new) and not (old.kind == 'bucket' and old:is_faster_than(new))

  local was_remembered = Remembered.take_like(extras, new)
  unlog_debt(old, extras.debt)
  local debt = carry_debt(old, extras)
  local whole = counted_like(old, new, debt, extras)
  if was_remembered then whole = whole:merge(was_remembered, now) end
  if extras.incomplete and new.has_rate then whole = whole:merge(charged(new, new.capacity), now) end
  new:advance(now)
  local left_over = new:take_over(whole, debt, now)

  if refundable_until > now or extras.refunds then
    local refunds = Refunds.kept_until(extras, refundable_until)
    if not keeps_pace or was_remembered or left_over then Refunds.void(refunds) end
  end
  if left_over then Remembered.keep(extras, left_over) end
  if quota.kind == 'unlimited' then Remembered.forget(extras) end
end
