//! The callers who wait for one limit.
//!
//! A waiter stands *in line* at the one limit that holds it up longest. Its other limits only
//! *expect* it, at about the time when it will be through, and keep back from later callers just
//! the tokens that would not refill by then.
//!
//! Every queue sorts by the waiter's one [`Turn`], which it keeps when it moves. The most senior
//! waiter therefore has nobody ahead of it anywhere, so there is no deadlock and nobody starves.

use alloc::collections::BTreeMap;
use core::task::Waker;

use super::{
    forecast::{Arrival, at_hand, earliest_turn, kept_for},
    wakeups::Wakeups,
};
use crate::{
    engine::{Priority, Rules, Take, Turn, meter::AnyMeter},
    quota::Quota,
    units::{Nanos, Time, Tokens, saturate},
};

/// How long after it was due a waiter that may never come is passed over.
pub const LAPSES_AFTER: Nanos = Nanos::MILLISECOND.times(100);
/// The most waiters that one call counts, so that a long queue does not make each call slow.
const MOST_COUNTED: usize = 1_024;
/// The most overdue waiters that one call looks at, to see whether they have lapsed.
const MOST_TIDIED: usize = 32;

#[derive(Debug, Default)]
pub struct Queue {
    line: BTreeMap<Turn, InLine>,
    /// The cost of the line, for each priority.
    costs: [u128; 3],
    /// How many in line may lapse.
    lapsing: usize,
    /// By the time when they are due.
    expected: BTreeMap<(Time, Turn), Expected>,
    due_times: BTreeMap<Turn, Time>,
}

#[derive(Debug)]
struct InLine {
    cost: Tokens,
    quota: Quota,
    waker: Waker,
    deadline: Time,
    lapses_at: Option<Time>,
}

#[derive(Debug)]
struct Expected {
    cost: Tokens,
    lapses_at: Option<Time>,
}

/// What a waiter tells one of its limits.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub turn: Turn,
    pub cost: Tokens,
    pub spot: Spot<'a>,
    /// When it is passed over, unless it has entered again. `None` is never.
    pub lapses_in: Option<Nanos>,
    /// Whether it wants to know [`Position::served_in`], which takes time to work out.
    pub wants_forecast: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Spot<'a> {
    InLine {
        waker: &'a Waker,
        gives_up_in: Option<Nanos>,
    },
    /// It waits for another limit's tokens. It keeps no place in flight from anyone meanwhile.
    AfterTokens {
        due_in: Nanos,
    },
    /// It waits for a place in flight elsewhere, which may come at any moment.
    AfterPlace,
}

/// Where a waiter stands in line.
#[derive(Clone, Copy, Debug, Default)]
pub struct Position {
    pub is_first: bool,
    /// Whether it may be able to go before it is first, which nobody announces.
    pub must_look_again: bool,
    /// Whether the limit makes up for late timers.
    pub catches_up: bool,
    /// The earliest that seniors who are on their way will let it pass; zero if that is not known.
    pub served_in: Nanos,
}

/// Who asks what is ahead of it.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub turn: Turn,
    /// The most that it will take.
    pub cost: Tokens,
}

impl Caller {
    /// One that does not wait. What it is told must hold for any cost, since it may be only looking.
    pub fn newcomer() -> Self {
        Self::with_any_cost(Turn::last(Priority::Normal))
    }

    pub fn with_any_cost(turn: Turn) -> Self {
        Self { turn, cost: Tokens::MAX }
    }

    pub fn of(request: &Take) -> Self {
        let cost = Tokens(request.most);
        request.waiting.map_or(Self::newcomer(), |waiting| Self { turn: waiting.turn, cost })
    }
}

/// What a caller must leave for those who are senior to it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ahead {
    pub tokens: Tokens,
    /// Whether the caller must wait for its turn behind those of them who are in line.
    pub is_in_line: bool,
    /// Whether there were too many to count, so that `tokens` is too low.
    pub is_partial: bool,
}

impl Queue {
    /// How many are in line or expected.
    pub fn len(&self) -> usize {
        self.line.len() + self.expected.len()
    }

    /// Those in line, from the first on.
    #[cfg(feature = "store")]
    pub fn in_line(&self) -> impl Iterator<Item = (Turn, Tokens, &Waker)> {
        self.line.iter().map(|(&turn, waiter)| (turn, waiter.cost, &waiter.waker))
    }

    pub fn first_waker(&self) -> Option<&Waker> {
        self.line.values().next().map(|first| &first.waker)
    }

    /// Files a waiter, in place of its earlier entry. `None` if the line already holds `most`.
    pub fn enter(
        &mut self,
        entry: &Entry<'_>,
        quota: &Quota,
        most: usize,
        now: Time,
        wakeups: &mut Wakeups,
    ) -> Option<Position> {
        let Entry { turn, cost, spot, lapses_in, .. } = *entry;
        let lapses_at = lapses_in.map(|time| now + time);
        let due = match spot {
            Spot::InLine { waker, gives_up_in } => {
                let deadline = gives_up_in.map_or(Time::MAX, |time| now + time);
                let waiter =
                    InLine { cost, quota: *quota, waker: waker.clone(), deadline, lapses_at };
                return self.join_line(turn, waiter, most, wakeups);
            }
            Spot::AfterTokens { .. } if quota.is_in_flight() => None,
            Spot::AfterTokens { due_in } => Some(now + due_in),
            Spot::AfterPlace => Some(now),
        };
        let was_due = self.due_times.get(&turn).map(|&due| due.max(now));
        if due.zip(was_due).is_some_and(|(due, was_due)| due <= was_due) {
            // That frees nothing. Waking the line would spin, if one task polls both waiters.
            self.remove_expected(turn);
        } else {
            self.leave(turn, wakeups);
        }
        if let Some(due) = due {
            self.due_times.insert(turn, due);
            self.expected.insert((due, turn), Expected { cost, lapses_at });
        }
        Some(Position::default())
    }

    fn join_line(
        &mut self,
        turn: Turn,
        waiter: InLine,
        most: usize,
        wakeups: &mut Wakeups,
    ) -> Option<Position> {
        let was_lapsing = self.lapsing > 0;
        if self.remove_from_line(turn).is_none() && self.line.len() >= most {
            return None;
        }
        self.remove_expected(turn);
        if waiter.lapses_at.is_some() && !was_lapsing {
            self.line.range(turn..).for_each(|(_, behind)| wakeups.add(&behind.waker));
        }
        self.costs[turn.priority as usize] += u128::from(waiter.cost.0);
        self.lapsing += usize::from(waiter.lapses_at.is_some());
        let quota = waiter.quota;
        self.line.insert(turn, waiter);
        let must_look_again = self.lapsing > 0 || self.is_led_under_other_quota(&quota);
        let is_first = self.is_first(turn);
        Some(Position { is_first, must_look_again, ..Position::default() })
    }

    /// Only the first in line watches the clock, so it is told when one who was ahead leaves.
    pub fn leave(&mut self, turn: Turn, wakeups: &mut Wakeups) {
        let was_here = self.remove_from_line(turn).is_some() || self.remove_expected(turn);
        if was_here && self.is_first(turn) {
            self.wake_first(wakeups);
        }
    }

    /// The first waiter's wait may then be far longer than the caller's, who must not share it.
    fn is_led_under_other_quota(&self, quota: &Quota) -> bool {
        self.line.values().next().is_some_and(|first| first.quota != *quota)
    }

    fn is_first(&self, turn: Turn) -> bool {
        self.line.keys().next().is_none_or(|&first| turn <= first)
    }

    fn remove_from_line(&mut self, turn: Turn) -> Option<InLine> {
        let waiter = self.line.remove(&turn)?;
        self.costs[turn.priority as usize] -= u128::from(waiter.cost.0);
        self.lapsing -= usize::from(waiter.lapses_at.is_some());
        Some(waiter)
    }

    fn remove_expected(&mut self, turn: Turn) -> bool {
        let due = self.due_times.remove(&turn);
        due.is_some_and(|due| self.expected.remove(&(due, turn)).is_some())
    }

    /// Passes over those at the front who should have come by now. They keep their turns.
    pub fn drop_lapsed(&mut self, now: Time, wakeups: &mut Wakeups) {
        let has_lapsed = |lapses_at: Option<Time>| lapses_at.is_some_and(|time| time <= now);
        while let Some((&turn, _)) =
            self.line.first_key_value().filter(|(_, first)| has_lapsed(first.lapses_at))
        {
            self.leave(turn, wakeups);
        }
        let overdue = self.expected.iter().take_while(|&(&(due, _), _)| due <= now);
        let lapsed = overdue.take(MOST_TIDIED).filter(|(_, waiter)| has_lapsed(waiter.lapses_at));
        for turn in lapsed.map(|(&(_, turn), _)| turn).collect::<alloc::vec::Vec<_>>() {
            self.leave(turn, wakeups);
        }
    }

    /// Without the limit's `meter`, all that the line needs is taken to be still to refill.
    pub fn ahead_of(
        &self,
        Caller { turn, cost }: Caller,
        meter: Option<&AnyMeter>,
        rules: &Rules,
        now: Time,
    ) -> Ahead {
        let mut ahead = self.ahead_in_line(turn);
        ahead.is_in_line &= !self.is_led_under_other_quota(&rules.quota);
        if self.expects_a_senior(turn) {
            let line_lacks = ahead.tokens - meter.map_or(Tokens::ZERO, |meter| at_hand(meter, now));
            ahead.tokens +=
                kept_for(self.expected_seniors(turn, now), rules, line_lacks, cost, now).tokens;
        }
        ahead
    }

    fn expects_a_senior(&self, turn: Turn) -> bool {
        self.due_times.keys().next().is_some_and(|&most_senior| most_senior < turn)
    }

    /// How long until a waiter that has entered can pass, at the earliest; zero if it has not asked,
    /// or a refusal tells as much. Without the limit's `meter`, it is taken to be idle.
    pub fn forecast(
        &self,
        entry: &Entry<'_>,
        meter: Option<&AnyMeter>,
        rules: &Rules,
        now: Time,
    ) -> Nanos {
        let Entry { turn, cost, wants_forecast, .. } = *entry;
        let has_rate = !rules.quota.is_in_flight() && !rules.quota.is_unlimited();
        if !wants_forecast || !has_rate || !self.expects_a_senior(turn) {
            return Nanos::ZERO;
        }
        let idle = || AnyMeter::new(rules.algorithm, &rules.quota, now);
        let meter = meter.cloned().unwrap_or_else(idle);
        let line =
            Some((now, self.ahead_in_line(turn).tokens)).filter(|line| line.1 > Tokens::ZERO);
        let seniors = line.into_iter().chain(self.expected_seniors(turn, now));
        let due = self.due_times.get(&turn).copied().unwrap_or(now);
        earliest_turn(meter, seniors, rules, cost, due) - now
    }

    fn expected_seniors(&self, turn: Turn, now: Time) -> impl Iterator<Item = Arrival> + Clone {
        let expected = self.expected.iter().take(MOST_COUNTED);
        let seniors = expected.filter(move |&(&(_, their_turn), _)| their_turn < turn);
        seniors.map(move |(&(due, _), waiter)| (due.max(now), waiter.cost))
    }

    fn ahead_in_line(&self, turn: Turn) -> Ahead {
        let mut seniors = self.line.range(..turn).map(|(_, waiter)| waiter.cost).peekable();
        if seniors.peek().is_none() {
            return Ahead::default();
        }
        let mut rest = self.line.range(turn..).peekable();
        let own = rest.next_if(|&(&first, _)| first == turn).map_or(0, |(_, own)| own.cost.0);
        if rest.next().is_none_or(|(next, _)| next.priority > turn.priority) {
            let levels: u128 = self.costs[..=turn.priority as usize].iter().sum();
            let tokens = Tokens(saturate(levels - u128::from(own)));
            return Ahead { tokens, is_in_line: true, is_partial: false };
        }
        let tokens = seniors.by_ref().take(MOST_COUNTED).fold(Tokens::ZERO, |sum, cost| sum + cost);
        Ahead { tokens, is_in_line: true, is_partial: seniors.next().is_some() }
    }

    pub fn wake_first(&self, wakeups: &mut Wakeups) {
        self.first_waker().into_iter().for_each(|waker| wakeups.add(waker));
    }

    /// Wakes the first, and all who would give up before `time`.
    pub fn wake_giving_up_before(&self, time: Time, wakeups: &mut Wakeups) {
        self.wake_first(wakeups);
        let giving_up = self.line.values().skip(1).filter(|waiter| waiter.deadline < time);
        giving_up.for_each(|waiter| wakeups.add(&waiter.waker));
    }

    pub fn wake_all(&self, wakeups: &mut Wakeups) {
        self.line.values().for_each(|waiter| wakeups.add(&waiter.waker));
    }
}
