-- Loads and saves all that is stored for one limit.

local Meter, keys, main_key = need('meter/any'), need('storage/keys'), need('storage/main_key')
local State = {}

-- A refusal writes nothing, so each one would repeat the work of moving this many entries of a log.
local MOST_REPLAYED = 32

-- The state of a key that has never been used. `has_main` and `has_extras` say which keys exist.
function State.new(key, algorithm)
  return { key = key, algorithm = algorithm, meter = Meter.new(need('meter/unlimited').QUOTA, now), extras = {} }
end

function State.tidy(state)
  if next(state.extras) then need('extras/all').tidy(state.extras) end
end

local function is_any_ahead(state)
  for _, meter in ipairs(state.extras.remembered or {}) do
    if meter.charged_at > now then return true end
  end
  return state.meter.charged_at > now or (state.extras.debt and state.extras.debt.charged_at > now)
end

-- Redis's clock was set back. Rather than make the key wait out the step, no time has passed.
local function rewind(state)
  state.meter:rewind(now)
  for _, meter in ipairs(state.extras.remembered or {}) do meter:rewind(now) end
  if state.extras.debt then state.extras.debt:rewind(now) end
  state.is_changed = true
end

-- The state, advanced to now.
function State.load(key, algorithm)
  local main = main_key.read(KEYS[key], algorithm)
  local value = (not main or main.may_have_extras) and keys.run('GET', keys.extras(key))
  local extras, meter, written_at = {}, nil, nil
  if value then extras, meter, written_at = need('storage/extras_key').decode(keys.extras(key), value) end

  local is_set_back = main and not meter and main.seen_at > now
  local state = (meter or main) and { key = key, algorithm = algorithm, meter = meter or main.meter } or State.new(key, algorithm)
  state.extras, state.has_main, state.has_extras = extras, main ~= nil, value ~= false
  if is_set_back or is_any_ahead(state) then rewind(state) end
  if written_at and written_at > now then
    need('extras/all').move_deadlines_back(extras, state.meter, written_at - now)
    state.is_changed = true
  end
  state.meter:advance(now)
  State.tidy(state)

  if meter and main and main.is_from_0_1 then
    -- Version 0.1 has charged the key under a quota of its own. That counts when the key returns to one.
    main.meter:rewind(now)
    main.meter:advance(now)
    local Remembered = need('extras/remembered')
    Remembered.keep(extras, Remembered.merged_with(extras, main.meter):summary())
  end
  if (state.meter.replayed or 0) > MOST_REPLAYED then state.is_changed = true end
  return state
end

local function remembers_a_rate(extras)
  for _, meter in ipairs(extras.remembered or {}) do
    if meter.has_rate then return true end
  end
end

-- Adds to `writes` the commands that store the state.
function State.save(state, writes)
  local name, meter, extras = KEYS[state.key], state.meter, state.extras
  local idle_at, has_parts, is_in_main = meter:idle_at(now), next(extras) ~= nil, main_key.can_hold(meter)
  local has_extras = has_parts or (not is_in_main and idle_at > now)
  local other_meter = not is_in_main and meter.kind ~= 'unlimited' and meter or nil

  if has_extras then
    local ends = has_parts and need('extras/all').lapses_at(extras) or now
    if other_meter then ends = math.max(ends, idle_at) end
    local value = need('storage/extras_key').encode(extras, other_meter)
    writes[#writes + 1] = keys.set_until(keys.extras(state.key), value, ends)
  end

  if is_in_main and (has_extras or state.has_main or idle_at > now) then
    local ends = math.max(idle_at, has_parts and need('extras/all').usage_lapses_at(extras) or now)
    main_key.write(writes, name, state.algorithm, meter, has_extras, ends)
  elseif state.has_main and other_meter and remembers_a_rate(extras) then
    writes[#writes + 1] = main_key.set_aside(name)
  elseif state.has_main then
    writes[#writes + 1] = { 'DEL', name }
  end

  if state.has_extras and not has_extras then writes[#writes + 1] = { 'DEL', keys.extras(state.key) } end
end

return State
