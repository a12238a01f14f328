//! A log of grants, each of which counts for one period.

use std::collections::VecDeque;

use super::Rule;
use crate::{
    decision::Receipt,
    quota::Quota,
    ratio::{Ratio, wide},
};

/// Up to this many entries, every grant keeps its own time.
const EXACT_ENTRIES: usize = 4096;
/// Past that, grants within this fraction of the period share an entry.
const MERGED_PER_PERIOD: u64 = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Log;

#[derive(Clone, Copy, Debug)]
struct Entry {
    time: u64,
    /// Tokens logged up to and including this entry, wrapping. Running totals let a refusal find
    /// its wait by bisection.
    total: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Entries {
    entries: VecDeque<Entry>,
    /// The running total before the first entry.
    expired: u64,
    /// Tokens that did not fit. They take the place of entries as those expire.
    debt: u64,
    /// When the last entry's first grant was made.
    opened: u64,
    /// The latest time seen, which keeps the log sorted when the clock steps back.
    latest: u64,
}

impl Entries {
    #[inline]
    fn up_to(&self, entry: &Entry) -> u64 {
        entry.total.wrapping_sub(self.expired)
    }

    #[inline]
    fn logged(&self) -> u64 {
        self.entries.back().map_or(0, |last| self.up_to(last))
    }

    #[inline]
    fn usage(&self, extra: u64) -> u64 {
        self.logged().saturating_add(self.debt).saturating_add(extra)
    }

    #[inline]
    fn entry(&self, time: u64, tokens: u64) -> Entry {
        Entry { time, total: self.expired.wrapping_add(self.logged() + tokens) }
    }

    #[inline]
    fn append(&mut self, entry: Entry) {
        self.opened = entry.time;
        self.entries.push_back(entry);
    }

    /// The oldest entry, if it has expired.
    #[inline]
    fn first_expired(&self, quota: &Quota) -> Option<Entry> {
        self.entries.front().copied().filter(|first| self.latest - first.time >= quota.period)
    }

    fn expire(&mut self, quota: &Quota) {
        self.skip_periods_of_debt(quota);
        while let Some(first) = self.first_expired(quota) {
            let repaid = self.up_to(&first).min(self.debt);
            self.entries.pop_front();
            self.expired = first.total;
            self.debt -= repaid;
            if repaid > 0 {
                self.append(self.entry(first.time + quota.period, repaid));
            }
        }
    }

    /// While a whole count is owed, each period only repeats the log one period later.
    fn skip_periods_of_debt(&mut self, quota: &Quota) {
        let (Some(last), Some(owed @ 1..)) =
            (self.entries.back(), self.debt.checked_div(quota.count))
        else {
            return;
        };
        if let periods @ 1.. = owed.min((self.latest - last.time) / quota.period) {
            self.debt -= periods * quota.count;
            self.entries.iter_mut().for_each(|entry| entry.time += periods * quota.period);
        }
    }

    /// When the `nth` oldest token was logged. Tokens beyond the log would be logged now.
    #[inline]
    fn time_of(&self, nth: u64) -> u64 {
        match self.entries.front() {
            _ if nth > self.logged() => self.latest,
            Some(first) if nth <= self.up_to(first) => first.time,
            _ => self.entries[self.entries.partition_point(|entry| self.up_to(entry) < nth)].time,
        }
    }

    /// Logs as much of the debt as fits.
    #[inline]
    fn log_debt(&mut self, quota: &Quota) {
        let fits = self.debt.min(quota.count - self.logged());
        if fits == 0 {
            return;
        }
        self.debt -= fits;
        let entry = self.entry(self.latest, fits);
        let may_merge = self.entries.len() >= EXACT_ENTRIES
            && self.latest - self.opened <= quota.period / MERGED_PER_PERIOD;
        match self.entries.back_mut() {
            Some(last) if last.time == entry.time || may_merge => *last = entry,
            _ => self.append(entry),
        }
    }
}

impl Rule for Log {
    type State = Entries;

    #[inline]
    fn advance(&self, quota: &Quota, log: &mut Entries, now: u64) {
        log.latest = log.latest.max(now);
        if log.first_expired(quota).is_some() {
            log.expire(quota);
        }
    }

    #[inline]
    fn until(&self, quota: &Quota, log: &Entries, now: u64, extra: u64, level: u64) -> Ratio {
        // Debt takes the place of what expires, so past the count the log repeats each period.
        let (laps, nth) = match log.usage(extra).saturating_sub(level) {
            0 => return Ratio::ZERO,
            over if over <= quota.count => (1, over),
            _ if quota.count == 0 => return Ratio::ENDLESS,
            over => (over.div_ceil(quota.count), (over - 1) % quota.count + 1),
        };
        Ratio::whole(u128::from(log.time_of(nth)) + wide(laps, quota.period) - u128::from(now))
    }

    #[inline]
    fn room(&self, _quota: &Quota, log: &Entries, _now: u64, extra: u64, capacity: u64) -> Ratio {
        Ratio::whole(capacity.saturating_sub(log.usage(extra)).into())
    }

    #[inline]
    fn charge(&self, quota: &Quota, log: &mut Entries, _now: u64, cost: u64) -> u64 {
        log.debt = log.debt.saturating_add(cost);
        log.log_debt(quota);
        log.latest
    }

    fn refund(&self, quota: &Quota, log: &mut Entries, _now: u64, receipt: Receipt, amount: u64) {
        let index = log.entries.partition_point(|entry| entry.time < receipt.stamp);
        // An entry any later than a merge could have made it is another grant's.
        let is_logged = log
            .entries
            .get(index)
            .is_some_and(|entry| entry.time - receipt.stamp <= quota.period / MERGED_PER_PERIOD);
        if !is_logged || log.latest - receipt.stamp >= quota.period {
            return;
        }
        let before = index.checked_sub(1).map_or(0, |before| log.up_to(&log.entries[before]));
        let held = log.up_to(&log.entries[index]) - before;
        for entry in log.entries.range_mut(index..) {
            entry.total = entry.total.wrapping_sub(amount.min(held));
        }
        if amount >= held {
            log.entries.remove(index);
            log.opened = 0;
        }
        log.log_debt(quota);
    }

    fn requote(&self, old: &Quota, new: &Quota, log: &mut Entries, _now: u64) {
        // Of the tokens in use, the newest stay.
        let surplus = log.logged().saturating_sub(new.count);
        let expired = log.expired;
        log.entries.retain(|entry| entry.total.wrapping_sub(expired) > surplus);
        log.expired = expired.wrapping_add(surplus);
        // A shorter period must not expire them on the spot.
        let shortened = old.period.saturating_sub(new.period);
        for entry in &mut log.entries {
            entry.time = entry.time.saturating_add(shortened).min(log.latest);
        }
        log.log_debt(new);
    }
}
