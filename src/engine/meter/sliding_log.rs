//! A log of grants, each of which counts for one period.

use alloc::collections::VecDeque;

use super::{Meter, Refund, TakeOver};
use crate::{
    answer::Delay,
    units::{Nanos, Rate, Time, Tokens, product},
};

/// Up to this many entries, every grant keeps its own time.
const EXACT_ENTRIES: usize = 4096;
/// Past that, grants within this fraction of the period share an entry.
const MERGED_PER_PERIOD: u64 = 1000;
/// A log with room for no more than this is not worth shrinking.
const SMALL: usize = 16;

#[derive(Clone, Copy, Debug)]
struct Entry {
    time: Time,
    /// Tokens logged up to and including this entry, wrapping. Running totals let a refusal find
    /// its wait by bisection.
    total: u64,
}

#[derive(Clone, Debug)]
pub struct SlidingLog {
    pub rate: Rate,
    entries: VecDeque<Entry>,
    /// The running total before the first entry.
    expired: u64,
    /// Tokens that did not fit. They take the place of entries as those expire.
    pub debt: Tokens,
    /// When the last entry's first grant was made.
    pub opened: Time,
    pub charged_at: Time,
}

impl SlidingLog {
    pub fn new(rate: Rate, now: Time) -> Self {
        let (entries, debt) = (VecDeque::new(), Tokens::ZERO);
        Self { rate, entries, expired: 0, debt, opened: Time(0), charged_at: now }
    }

    /// Each entry's time and tokens, oldest first.
    pub fn grants(&self) -> impl Iterator<Item = (Time, Tokens)> {
        self.entries.iter().scan(self.expired, |before, entry| {
            let tokens = Tokens(entry.total.wrapping_sub(*before));
            *before = entry.total;
            Some((entry.time, tokens))
        })
    }

    /// Adds an entry, which must be no older than the last.
    #[inline]
    pub fn append(&mut self, time: Time, tokens: Tokens) {
        if tokens > Tokens::ZERO {
            self.opened = time;
            self.entries.push_back(self.next_entry(time, tokens));
        }
    }

    /// A log of one entry that counts no less than this one, now or later.
    pub fn summary(&self) -> Self {
        self.summary_at(self.entries.back().map_or(Time(0), |last| last.time))
    }

    fn summary_at(&self, time: Time) -> Self {
        let rate = Rate { count: self.rate.count.max(self.logged()), ..self.rate };
        let mut summary = Self::new(rate, self.charged_at);
        summary.append(time, self.logged());
        summary
    }

    /// Turns up to `most` tokens back into debt: the first that were logged from `since` on.
    pub fn owe_again(&mut self, most: Tokens, since: Time) {
        let (mut rest, mut owed) = (Self::new(self.rate, self.charged_at), Tokens::ZERO);
        for (time, tokens) in self.grants() {
            let taken = if time < since { Tokens::ZERO } else { tokens.min(most - owed) };
            owed += taken;
            rest.append(time, tokens - taken);
        }
        if owed != Tokens::ZERO {
            *self = Self { debt: self.debt + owed, ..rest };
        }
    }

    /// The same grants, each counting for `period`.
    pub fn with_period(&self, period: Nanos, now: Time) -> Self {
        let mut log = self.clone();
        log.rate.period = period;
        log.debt = Tokens::ZERO;
        log.advance(now);
        log
    }

    #[inline]
    fn up_to(&self, entry: &Entry) -> Tokens {
        Tokens(entry.total.wrapping_sub(self.expired))
    }

    #[inline]
    fn logged(&self) -> Tokens {
        self.entries.back().map_or(Tokens::ZERO, |last| self.up_to(last))
    }

    #[inline]
    fn next_entry(&self, time: Time, tokens: Tokens) -> Entry {
        Entry { time, total: self.expired.wrapping_add((self.logged() + tokens).0) }
    }

    fn merging_span(&self) -> Nanos {
        Nanos(self.rate.period.0 / MERGED_PER_PERIOD)
    }

    /// The oldest entry, if it has expired.
    #[inline]
    fn first_expired(&self, now: Time) -> Option<Entry> {
        self.entries.front().copied().filter(|first| now - first.time >= self.rate.period)
    }

    fn expire(&mut self, now: Time) {
        self.skip_periods_of_debt(now);
        while let Some(first) = self.first_expired(now) {
            let repaid = self.up_to(&first).min(self.debt);
            self.entries.pop_front();
            self.expired = first.total;
            self.debt -= repaid;
            self.append(first.time + self.rate.period, repaid);
        }
        // Leaves room to double, so that a steady load does not shrink and grow in turn.
        if self.entries.capacity() > SMALL.max(self.entries.len() * 4) {
            self.entries.shrink_to(self.entries.len() * 2);
        }
    }

    /// While a whole count is owed, each period only repeats the log one period later.
    fn skip_periods_of_debt(&mut self, now: Time) {
        let Rate { count, period } = self.rate;
        let (Some(last), Some(owed @ 1..)) =
            (self.entries.back(), self.debt.0.checked_div(count.0))
        else {
            return;
        };
        if let periods @ 1.. = owed.min((now - last.time).0 / period.0) {
            self.debt -= count.times(periods);
            self.entries.iter_mut().for_each(|entry| entry.time += period.times(periods));
        }
    }

    /// When the `nth` oldest token was logged. Tokens beyond the log would be logged now.
    #[inline]
    fn time_of(&self, nth: Tokens, now: Time) -> Time {
        match (self.entries.front(), self.entries.back()) {
            _ if nth > self.logged() => now,
            (_, Some(last)) if nth == self.logged() => last.time,
            (Some(first), _) if nth <= self.up_to(first) => first.time,
            _ => self.entries[self.entries.partition_point(|entry| self.up_to(entry) < nth)].time,
        }
    }

    /// Logs as much of the debt as fits.
    #[inline]
    fn log_debt(&mut self, now: Time) {
        let fits = self.debt.min(self.rate.count - self.logged());
        if fits == Tokens::ZERO {
            return;
        }
        self.debt -= fits;
        let entry = self.next_entry(now, fits);
        let may_merge =
            self.entries.len() >= EXACT_ENTRIES && now - self.opened <= self.merging_span();
        match self.entries.back_mut() {
            Some(last) if last.time == now || may_merge => *last = entry,
            _ => self.append(now, fits),
        }
    }
}

impl Meter for SlidingLog {
    #[inline]
    fn capacity(&self) -> Tokens {
        self.rate.count
    }

    fn rate(&self) -> Option<Rate> {
        Some(self.rate)
    }

    fn charged_at(&self) -> Time {
        self.charged_at
    }

    #[inline]
    fn advance(&mut self, now: Time) {
        // Repaid debt is logged after the last charge, so a clock can be set back to between them.
        if self.entries.back().is_some_and(|last| last.time > now) {
            self.rewind(now);
        }
        if self.first_expired(now).is_some() {
            self.expire(now);
        }
    }

    #[inline]
    fn used(&self, _now: Time) -> Tokens {
        self.logged() + self.debt
    }

    #[inline(always)]
    fn until(&self, now: Time, extra: Tokens, level: Tokens) -> Delay {
        let Rate { count, period } = self.rate;
        // Debt takes the place of what expires, so past the count the log repeats each period.
        let (laps, nth) = match self.used(now) + extra - level {
            Tokens::ZERO => return Delay::Now,
            over if over <= count => (1, over),
            _ if count == Tokens::ZERO => return Delay::Never,
            over => (over.0.div_ceil(count.0), Tokens((over.0 - 1) % count.0 + 1)),
        };
        let end = u128::from(self.time_of(nth, now).0) + product(laps, period.0);
        Delay::after_nanos(end - u128::from(now.0))
    }

    #[inline]
    fn charge(&mut self, now: Time, cost: Tokens) -> u64 {
        self.debt += cost;
        self.log_debt(now);
        self.charged_at = now;
        self.rate.period.0
    }

    #[inline]
    fn expiry(&self, now: Time) -> Time {
        now + self.rate.period
    }

    fn refund(&mut self, now: Time, refund: &Refund) -> Tokens {
        let granted_at = Time(refund.receipt.at);
        let index = self.entries.partition_point(|entry| entry.time < granted_at);
        // An entry any later than a merge could have made it is another grant's.
        let own =
            self.entries.get(index).filter(|own| own.time - granted_at <= self.merging_span());
        let Some(own) = own.filter(|_| refund.receipt.note == self.rate.period.0) else {
            return Tokens::ZERO;
        };
        let before = index.checked_sub(1).map(|before| self.up_to(&self.entries[before]));
        let held = self.up_to(own) - before.unwrap_or_default();
        let given = refund.amount.min(held);
        for entry in self.entries.range_mut(index..) {
            entry.total = entry.total.wrapping_sub(given.0);
        }
        if given == held {
            self.entries.remove(index);
            self.opened = Time(0);
        }
        self.log_debt(now);
        given
    }

    fn rewind(&mut self, now: Time) {
        let step = self.entries.back().map_or(Nanos::ZERO, |last| last.time - now);
        self.entries.iter_mut().for_each(|entry| entry.time -= step);
        self.opened -= step;
        self.charged_at = self.charged_at.min(now);
    }
}

impl TakeOver for SlidingLog {
    /// `other` is a [summary](Self::summary). Entries up to its time move to that time, and make
    /// up any tokens that are missing.
    fn merge(self, other: Self, now: Time) -> Self {
        let Some((time, total)) = other.grants().next() else { return self };
        let newer = || self.grants().filter(|&(granted_at, _)| granted_at > time);
        let newer_total = newer().fold(Tokens::ZERO, |sum, (_, tokens)| sum + tokens);
        let mut merged = Self::new(self.rate, self.charged_at);
        merged.append(time, total.max(self.logged()) - newer_total);
        newer().for_each(|(granted_at, tokens)| merged.append(granted_at, tokens));
        merged.advance(now);
        merged
    }

    /// The newest tokens stay, since the oldest of those is what a request waits for.
    fn take_over(&mut self, whole: Self, debt: Tokens, now: Time) -> Option<Self> {
        let surplus = whole.logged() - self.rate.count;
        let remembered =
            (surplus > Tokens::ZERO).then(|| whole.summary_at(whole.time_of(surplus, now)));
        let first_kept = whole.entries.partition_point(|entry| whole.up_to(entry) <= surplus);
        self.expired = whole.expired.wrapping_add(surplus.0);
        self.opened = whole.opened;
        self.entries = whole.entries;
        self.entries.drain(..first_kept);
        self.debt = debt;
        self.log_debt(now);
        remembered
    }
}
