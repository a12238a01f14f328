//! What a grant knows of its charge.

use super::{
    delay::{Delay, LongNanos},
    granted::Receipt,
    usage::Figures,
};
use crate::units::{Rate, Time, Tokens, Wide, divide, product, saturate};

/// A [`Receipt`] and the limit's [`Figures`], or what they follow from.
#[derive(Clone, Copy)]
pub struct Record {
    pub issuer: u64,
    pub cost: u64,
    pub at: u64,
    pub details: Details,
}

#[derive(Clone, Copy)]
pub enum Details {
    Stated {
        figures: Figures,
        expires: u64,
        note: u64,
        refunds_before: u64,
    },
    /// The rest takes two divisions, which wait until someone reads it. The benchmark "whole
    /// result kept" shows the gain.
    Bucket(Level),
}

/// A bucket just after a charge.
#[derive(Clone, Copy)]
pub struct Level {
    /// The usage. A token is `rate.period` parts, and each nanosecond drains `rate.count`.
    pub parts: Wide,
    pub rate: Rate,
    pub burst: Tokens,
    /// The usage above which the next request waits even though it fits.
    pub undelayed: Tokens,
}

impl Record {
    #[inline(always)]
    pub fn new(receipt: Receipt, figures: Figures) -> Self {
        let Receipt { issuer, cost, at, expires, note, refunds_before } = receipt;
        let details = Details::Stated { figures, expires, note, refunds_before };
        Self { issuer, cost, at, details }
    }

    #[inline(always)]
    pub fn on_bucket(cost: Tokens, now: Time, level: Level) -> Self {
        Self { issuer: 0, cost: cost.0, at: now.0, details: Details::Bucket(level) }
    }

    #[inline]
    pub fn figures(&self) -> Figures {
        match self.details {
            Details::Stated { figures, .. } => figures,
            Details::Bucket(level) => Figures {
                capacity: level.burst,
                remaining: level.remaining(),
                reset_after: level.until_empty().length(),
            },
        }
    }

    #[inline]
    pub fn receipt(&self) -> Receipt {
        let Self { issuer, cost, at, details } = *self;
        let (expires, note, refunds_before) = match details {
            Details::Stated { expires, note, refunds_before, .. } => {
                (expires, note, refunds_before)
            }
            Details::Bucket(level) => (level.until_empty().end(Time(at)).0, level.tokens().0, 0),
        };
        Receipt { issuer, cost, at, expires, note, refunds_before }
    }

    pub fn change_receipt(&mut self, change: impl FnOnce(&mut Receipt)) {
        let mut receipt = self.receipt();
        change(&mut receipt);
        *self = Self::new(receipt, self.figures());
    }

    pub fn change_figures(&mut self, change: impl FnOnce(&mut Figures)) {
        let mut figures = self.figures();
        change(&mut figures);
        *self = Self::new(self.receipt(), figures);
    }

    /// A copy that is made field by field. See `engine/decision.rs` for why.
    #[inline(always)]
    pub fn copied(&self) -> Self {
        let details = match self.details {
            Details::Stated { figures, expires, note, refunds_before } => {
                Details::Stated { figures: figures.copied(), expires, note, refunds_before }
            }
            Details::Bucket(level) => Details::Bucket(Level {
                parts: Wide::new(level.parts.get()),
                rate: Rate { ..level.rate },
                ..level
            }),
        };
        Self { details, ..*self }
    }
}

impl Figures {
    /// As [`Record::copied`].
    #[inline(always)]
    pub fn copied(&self) -> Self {
        Self { reset_after: LongNanos::new(self.reset_after.get()), ..*self }
    }
}

impl Level {
    /// The whole tokens in use, and whether a part of another is.
    #[inline]
    fn tokens(self) -> (u64, bool) {
        let (whole, has_fraction) = divide(self.parts.get(), self.rate.period.0);
        (saturate(whole), has_fraction)
    }

    #[inline]
    fn remaining(self) -> Tokens {
        if self.parts.get() > product(self.undelayed.0, self.rate.period.0) {
            return Tokens::ZERO;
        }
        let (whole, has_fraction) = self.tokens();
        self.burst - Tokens(whole) - Tokens(has_fraction.into())
    }

    #[inline]
    fn until_empty(self) -> Delay {
        Delay::to_drain(self.parts.get(), self.rate.count.0)
    }
}
