//! An algorithm as text, for configuration files.

use alloc::string::String;
use core::{fmt, str::FromStr};

use super::Algorithm;
use crate::quota::{QuotaError, parse_length};

impl FromStr for Algorithm {
    type Err = QuotaError;

    fn from_str(text: &str) -> Result<Self, QuotaError> {
        let unknown = || QuotaError::unknown_algorithm(text);
        let is_filler = |c: char| c.is_whitespace() || "_-=:".contains(c);
        let letters: String = text.chars().take(256).filter(|&c| !is_filler(c)).collect();
        if text.contains(" -") {
            return Err(unknown());
        }
        let letters = letters.to_ascii_lowercase();
        if let Some(backlog) = letters.strip_prefix("leakybucketdelayafter") {
            let delay_after = backlog.parse().map_err(|_| unknown())?;
            return Ok(Self::LeakyBucket { delay_after });
        }
        if let Some(period) = letters.strip_prefix("warmup") {
            return Ok(Self::WarmUp(parse_length(period).ok_or_else(unknown)?.into()));
        }
        match letters.as_str() {
            "tokenbucket" => Ok(Self::TokenBucket),
            "leakybucket" => Ok(Self::LeakyBucket { delay_after: 0 }),
            "fixedwindow" => Ok(Self::FixedWindow),
            "slidingwindow" => Ok(Self::SlidingWindow),
            "slidinglog" => Ok(Self::SlidingLog),
            _ => Err(unknown()),
        }
    }
}

// Stores have this text in their keys, so it never changes.
impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TokenBucket => f.write_str("token_bucket"),
            Self::LeakyBucket { delay_after: 0 } => f.write_str("leaky_bucket"),
            Self::LeakyBucket { delay_after } => {
                write!(f, "leaky_bucket delay_after {delay_after}")
            }
            Self::FixedWindow => f.write_str("fixed_window"),
            Self::SlidingWindow => f.write_str("sliding_window"),
            Self::SlidingLog => f.write_str("sliding_log"),
            Self::WarmUp(period) if period.subsec_nanos() == 0 && !period.is_zero() => {
                write!(f, "warm_up {}s", period.as_secs())
            }
            Self::WarmUp(period) => write!(f, "warm_up {}ns", period.as_nanos()),
        }
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Algorithm {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Algorithm {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
