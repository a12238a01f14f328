-- The extras key: a limit's extras, and its meter if the main key cannot hold that.

local Meter, wire = need('meter/any'), need('wire')
local extras_key = {}

local VERSION, SEAL_BYTES = 'v2', 10

local function seal(contents)
  return VERSION .. redis.sha1hex(contents):sub(1, SEAL_BYTES - #VERSION)
end

-- The extras, the meter if it is here, and when they were written if that was noted.
function extras_key.decode(name, value)
  local contents = value:sub(SEAL_BYTES + 1)
  if value:sub(1, SEAL_BYTES) ~= seal(contents) then wire.unreadable(name) end
  local stored = cmsgpack.unpack(contents)
  for calendar, starts in pairs(stored.calendars) do need('calendars').learn(calendar, starts) end
  local extras = stored.extras
  for _, meter in ipairs(extras.remembered or {}) do Meter.revive(meter) end
  if extras.debt then Meter.revive(extras.debt) end
  return extras, stored.meter and Meter.revive(stored.meter), stored.written_at
end

function extras_key.encode(extras, meter)
  local calendars = {}
  local function note_calendar(quota)
    if quota and quota.calendar then calendars[quota.calendar] = need('calendars').near_now(quota.calendar, quota.period) end
  end
  note_calendar(meter)
  note_calendar(extras.own_quota)
  for _, remembered in ipairs(extras.remembered or {}) do note_calendar(remembered) end
  local contents = cmsgpack.pack({ extras = extras, meter = meter, calendars = calendars, written_at = now })
  return seal(contents) .. contents
end

return extras_key
