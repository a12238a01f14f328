//! A quota in bytes.

use alloc::string::ToString;

use super::{Calendar, Kind, MAX_COUNT, MAX_PERIOD, Quota, Steady};
use crate::{
    codec::{Field, Reader, SavedError, Writer, require},
    units::{Nanos, Rate, Tokens},
};

const UNLIMITED: u8 = 0;
const STEADY: u8 = 1;
const CALENDAR: u8 = 2;
const IN_FLIGHT: u8 = 3;
/// The longest in the time zone database has 32.
const MOST_ZONE_BYTES: usize = 256;

impl Field for Quota {
    fn write(&self, out: &mut Writer) {
        match &self.0 {
            Kind::Unlimited => out.tag(UNLIMITED),
            Kind::Steady(steady) => {
                out.tag(STEADY).put(&steady.as_written()).put(&steady.burst).put(&steady.stretch)
            }
            Kind::Calendar(count, calendar) => out.tag(CALENDAR).put(count).put(calendar),
            Kind::InFlight(places) => out.tag(IN_FLIGHT).put(places),
        };
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, SavedError> {
        Ok(Self(match input.tag()? {
            UNLIMITED => Kind::Unlimited,
            STEADY => Kind::Steady(read_steady(input)?),
            CALENDAR => Kind::Calendar(read_count(input)?, input.get()?),
            IN_FLIGHT => Kind::InFlight(read_count(input)?),
            _ => return Err(SavedError::Damaged("a quota is of no known kind")),
        }))
    }
}

fn read_steady(input: &mut Reader<'_>) -> Result<Steady, SavedError> {
    let Rate { count, period } = input.get()?;
    let (burst, stretch) = (read_count(input)?, input.get()?);
    let is_share = count > Tokens::ZERO && period.0.is_multiple_of(stretch);
    require(stretch == 1 || is_share, "a quota is no share of any other")?;
    Ok(Steady { burst, stretch, ..Steady::new(count, period) })
}

pub(crate) fn read_count(input: &mut Reader<'_>) -> Result<Tokens, SavedError> {
    let count: Tokens = input.get()?;
    require(count.0 <= MAX_COUNT, "a count is above 10^15")?;
    Ok(count)
}

pub(crate) fn read_period(input: &mut Reader<'_>) -> Result<Nanos, SavedError> {
    let period = input.get()?;
    require(Nanos::ZERO < period && period <= MAX_PERIOD, "a period is zero or above ten years")?;
    Ok(period)
}

impl Field for Rate {
    fn write(&self, out: &mut Writer) {
        out.put(&self.count).put(&self.period);
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, SavedError> {
        Ok(Self { count: read_count(input)?, period: read_period(input)? })
    }
}

/// Its usual length in days, and its zone's name.
impl Field for Calendar {
    fn write(&self, out: &mut Writer) {
        out.put(&(self.usual_length().0 / Nanos::DAY.0)).bytes(self.zone_name().as_bytes());
    }

    fn read(input: &mut Reader<'_>) -> Result<Self, SavedError> {
        let in_utc = match input.get::<u64>()? {
            1 => Self::DAY,
            7 => Self::WEEK,
            30 => Self::MONTH,
            _ => return Err(SavedError::Damaged("a calendar is of no known kind")),
        };
        let name = core::str::from_utf8(input.bytes()?).ok();
        let name = name.filter(|name| name.len() <= MOST_ZONE_BYTES);
        let name = name.ok_or(SavedError::Damaged("a time zone's name is not one"))?;
        in_utc.in_zone(name).map_err(|error| SavedError::UnknownZone(error.to_string()))
    }
}
