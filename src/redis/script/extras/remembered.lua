-- Usage from earlier quotas that the present one has no room for: the list `remembered`, of which no
-- two meters are alike; `debt` that a larger capacity has taken in; and `incomplete`, while a meter
-- that the list had no room for would have counted.

local Remembered = {}

local MOST_METERS = 8

local function retain(extras, is_kept)
  local kept = {}
  for _, meter in ipairs(extras.remembered or {}) do
    if is_kept(meter) then kept[#kept + 1] = meter end
  end
  extras.remembered = kept[1] and kept or nil
end

function Remembered.tidy(extras)
  retain(extras, function(meter)
    meter:advance(now)
    return not meter:is_idle(now)
  end)
  if extras.debt and extras.debt:is_idle(now) then extras.debt = nil end
end

function Remembered.find(extras, kind)
  for _, meter in ipairs(extras.remembered or {}) do
    if meter.kind == kind then return meter end
  end
end

function Remembered.take_like(extras, wanted)
  local found
  retain(extras, function(meter)
    if meter:is_like(wanted) then found = meter end
    return meter ~= found
  end)
  return found
end

function Remembered.keep(extras, meter)
  if meter:is_idle(now) then return end
  local meters = extras.remembered or {}
  if #meters < MOST_METERS or meter.kind == 'in_flight' then
    meters[#meters + 1], extras.remembered = meter, meters
  else
    extras.incomplete = { ends = math.max(extras.incomplete and extras.incomplete.ends or 0, meter:idle_at(now)) }
  end
end

-- `meter` together with the remembered one that is like it, which leaves the list.
function Remembered.merged_with(extras, meter)
  local earlier = Remembered.take_like(extras, meter)
  return earlier and meter:merge(earlier, now) or meter
end

-- Keeps a remembered bucket in step with the present one, which has just been charged. It then
-- stands for one bucket with the highest of the rates, that has seen every charge.
function Remembered.follow(extras, present, cost)
  local known = Remembered.find(extras, 'bucket')
  if not known then return end
  if present:is_faster_than(known) then
    known.tokens, known.part = present:amount_of(known, now)
    known.count, known.period, known.charged_at = present.count, present.period, now
  end
  known:charge(now, cost)
  if not present:holds_less_than(known, now) then Remembered.take_like(extras, known) end
end

-- Adds debt that the present window has just been charged to a remembered one of its period.
function Remembered.add_window_debt(extras, present, debt)
  if present.kind ~= 'fixed_window' and present.kind ~= 'sliding_window' then return end
  for _, known in ipairs(extras.remembered) do
    if known:is_like(present) then known:charge(now, debt) end
  end
end

-- Forgets everything but work that is still running.
function Remembered.forget(extras)
  retain(extras, function(meter) return meter.kind == 'in_flight' end)
  extras.debt, extras.incomplete = nil, nil
end

return Remembered
