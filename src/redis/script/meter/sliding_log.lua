-- A log of grants, each of which counts for one period.
--
-- Entries `first` to `last` are live. Each is a time and a running total of tokens, modulo 2^52, and
-- `expired` is the total before the first. `times` and `totals` hold only the entries that this call
-- has written. The others are fetched from Redis as they are needed, by `stored_entry`.

local numbers, Meter = need('numbers'), need('meter/any')
local min, max, floor, minus, EXACT = math.min, math.max, math.floor, numbers.minus, numbers.EXACT
local Log = Meter:extend()

-- Up to this many entries, every grant keeps its own time.
local EXACT_ENTRIES = 4096
-- Past that, grants within this fraction of the period share an entry.
local MERGED_PER_PERIOD = 1000
-- Rewriting an entry takes as long as copying this many bytes.
local WORK_PER_ENTRY = 1000

function Log:start()
  self.first, self.last, self.times, self.totals = 1, 0, {}, {}
  self.expired, self.debt, self.opened = 0, 0, 0
  -- How many entries debt has moved since the log was read.
  self.replayed = 0
end

-- An entry's time, and the tokens logged up to and including it.
function Log:entry(index)
  local at, total = self.times[index], self.totals[index]
  if not at then at, total = self.stored_entry(index) end
  return at, (total - self.expired) % EXACT
end

function Log:set_entry(index, at, up_to)
  self.times[index], self.totals[index] = at, (self.expired + up_to) % EXACT
end

function Log:up_to(index)
  if index < self.first then return 0 end
  local _, up_to = self:entry(index)
  return up_to
end

function Log:logged()
  return self:up_to(self.last)
end

-- The first entry for which `is_reached(time, up_to)` holds, or one past the last. The steps double
-- from the front, where the answer nearly always is.
function Log:find(is_reached)
  local low, high, step = self.first, self.first, 1
  while high <= self.last and not is_reached(self:entry(high)) do
    low, high, step = high + 1, high + step, step * 2
  end
  high = min(high, self.last + 1)
  while low < high do
    local middle = floor((low + high) / 2)
    if is_reached(self:entry(middle)) then high = middle else low = middle + 1 end
  end
  return low
end

-- Lets go of the oldest `tokens`, and of the entries before `first`.
function Log:drop(first, tokens)
  self.first, self.expired = first, (self.expired + tokens) % EXACT
end

function Log:append(at, tokens)
  if tokens == 0 then return end
  self:set_entry(self.last + 1, at, self:logged() + tokens)
  self.last, self.opened = self.last + 1, at
end

function Log:shift_times(step)
  for index = self.first, self.last do
    local at, up_to = self:entry(index)
    self:set_entry(index, max(at + step, 0), up_to)
  end
  local entries = self.last - self.first + 1
  self.replayed, self.is_rebuilt, work = self.replayed + entries, true, work + WORK_PER_ENTRY * entries
end

function Log:summary_at(at)
  local logged = self:logged()
  local count = max(self.count, logged)
  local summary = Meter.new({ kind = self.kind, count = count, period = self.period, capacity = count }, self.charged_at)
  summary:append(at, logged)
  return summary
end

-- A log of one entry that counts no less than this one, now or later.
function Log:summary()
  return self:summary_at(self.last >= self.first and self:entry(self.last) or 0)
end

-- Turns up to `most` tokens back into debt: the first that were logged from `since` on.
function Log:owe_again(most, since)
  local first, last = self:find(function(logged_at) return logged_at >= since end), self.last
  local before = self:up_to(first - 1)
  local owed = min(most, self:logged() - before)
  if owed == 0 then return end
  self.last = first - 1
  for index = first, last do
    local at, up_to = self:entry(index)
    if up_to - owed > before then
      self.last = self.last + 1
      self:set_entry(self.last, at, up_to - owed)
    end
  end
  self.opened = self.last >= self.first and self:entry(self.last) or 0
  self.debt, self.is_rebuilt, work = self.debt + owed, true, work + WORK_PER_ENTRY * (last - first + 1)
end

-- The same grants, each counting for `period`.
function Log:with_period(period, at)
  local log = self:copy()
  log.period, log.debt = period, 0
  log:advance(at)
  return log
end

-- Debt takes the place of entries as they expire.
function Log:repay(at)
  -- While a whole count is owed, each period only repeats the log one period later.
  local periods = min(floor(self.debt / self.count), floor(minus(at, (self:entry(self.last))) / self.period))
  if periods > 0 then
    self.debt = self.debt - periods * self.count
    self:shift_times(periods * self.period)
  end
  while self.debt > 0 and self.first <= self.last do
    local logged_at, tokens = self:entry(self.first)
    if not (at - logged_at >= self.period) then return end
    local repaid = min(tokens, self.debt)
    self:drop(self.first + 1, tokens)
    self:append(logged_at + self.period, repaid)
    self.debt, self.replayed, work = self.debt - repaid, self.replayed + 1, work + WORK_PER_ENTRY
  end
end

function Log:advance(at)
  if self.first > self.last then return end
  -- Repaid debt is logged after the last charge, so a clock can be set back to between them.
  if self:entry(self.last) > at then self:rewind(at) end
  if at - self:entry(self.first) < self.period then return end
  if self.debt > 0 then self:repay(at) end
  local first_live = self:find(function(logged_at) return at - logged_at < self.period end)
  self:drop(first_live, self:up_to(first_live - 1))
end

-- When the `nth` oldest token was logged. Tokens beyond the log would be logged at `at`.
function Log:time_of(nth, at)
  local logged = self:logged()
  if nth > logged then return at end
  return (self:entry(nth == logged and self.last or self:find(function(_, up_to) return up_to >= nth end)))
end

function Log:is_within_merging(span)
  return span * MERGED_PER_PERIOD <= self.period
end

-- Logs as much of the debt as fits.
function Log:log_debt(at)
  local logged, entries = self:logged(), self.last - self.first + 1
  local fits = min(self.debt, minus(self.count, logged))
  if fits == 0 then return end
  self.debt = self.debt - fits
  local may_merge = entries >= EXACT_ENTRIES and self:is_within_merging(at - self.opened)
  if may_merge or (entries > 0 and self:entry(self.last) == at) then
    self:set_entry(self.last, at, logged + fits)
  else
    self:append(at, fits)
  end
end

function Log:used()
  return self:logged() + self.debt
end

-- Past the count, the log repeats each period.
function Log:wait(at, extra, level)
  local over = self:used() + extra - level
  if over <= 0 then return 0 end
  if self.count == 0 then return numbers.NEVER end
  local laps, nth = math.ceil(over / self.count), (over - 1) % self.count + 1
  return self:time_of(nth, at) - at + laps * self.period
end

function Log:charge(at, cost)
  self.debt, self.charged_at = min(self.debt + cost, EXACT), at
  self:log_debt(at)
  return self.period
end

function Log:expiry(at)
  return at + self.period
end

function Log:refund(at, receipt, amount)
  local own = self:find(function(logged_at) return logged_at >= receipt.at end)
  -- An entry any later than a merge could have made it is another grant's.
  local is_own = own <= self.last and self:is_within_merging(self:entry(own) - receipt.at)
  if not is_own or receipt.note ~= self.period then return 0 end
  local held = self:up_to(own) - self:up_to(own - 1)
  local given = min(amount, held)
  local removed = given == held and 1 or 0
  for index = own + removed, self.last do
    local logged_at, up_to = self:entry(index)
    self:set_entry(index - removed, logged_at, up_to - given)
  end
  work = work + WORK_PER_ENTRY * (self.last - own)
  if removed == 1 then self.last, self.opened = self.last - 1, 0 end
  self:log_debt(at)
  return given
end

function Log:rewind(at)
  local step = self.last >= self.first and minus(self:entry(self.last), at) or 0
  if step > 0 then self:shift_times(-step) end
  self.opened, self.charged_at, self.is_rebuilt = minus(self.opened, step), min(self.charged_at, at), true
end

-- `other` is a summary. Entries up to its time move to that time, and make up any missing tokens.
function Log:merge(other, at)
  if other.first > other.last then return self end
  local summary_time, total = other:entry(other.first)
  local older = self:find(function(logged_at) return logged_at > summary_time end) - 1
  local missing = minus(total, self:logged())
  local tokens = self:up_to(older)
  if tokens + missing > 0 then
    self:set_entry(older, summary_time, tokens)
    self:drop(older, -missing)
  end
  self.debt, self.opened, self.is_rebuilt = 0, self:entry(self.last), true
  self:advance(at)
  return self
end

-- The newest tokens stay, since the oldest of those is what a request waits for.
function Log:take_over(whole, debt, at)
  local surplus = minus(whole:logged(), self.count)
  local remembered = surplus > 0 and whole:summary_at(whole:time_of(surplus, at)) or nil
  self.times, self.totals, self.last, self.expired = whole.times, whole.totals, whole.last, whole.expired
  self.stored_entry, self.stored_bytes = whole.stored_entry, whole.stored_bytes
  self:drop(whole:find(function(_, up_to) return up_to > surplus end), surplus)
  self.opened, self.debt = whole.opened, debt
  self:log_debt(at)
  return remembered
end

return Log
