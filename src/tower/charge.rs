//! What one request owes to one limit.

use std::{
    fmt,
    hash::{Hash, Hasher},
};

use smallvec::SmallVec;

use crate::quota::Quota;

/// With an address in front, this stays within a Redis limiter's longest key.
pub(super) const MAX_KEY_BYTES: usize = 960;
const NO_ADDRESS: u8 = b'#';

/// What a request owes to one [`HttpLimit`](crate::HttpLimit): a key, a quota and a cost, or nothing.
///
/// A key of more than 960 bytes gets the request a 400. For a client's address, see
/// [`ClientAddress::charge`](crate::ClientAddress::charge).
///
/// ```
/// use rateweir::{Charge, HttpLimit, Quota};
///
/// let limit = HttpLimit::new("search", Quota::per_minute(60), |request| match request.uri.path() {
///     "/search" => Charge::key("everyone"),
///     "/export" => Charge::key("everyone").cost(20),
///     _ => Charge::exempt(),
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Charge {
    pub(super) subject: Subject,
    pub(super) quota: Option<Quota>,
    pub(super) cost: u64,
    pub(super) status: Status,
    /// Which of the layer's limits it is owed to.
    pub(super) limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// Whole words, here and in `Subject`, keep a charge quick to move.
#[repr(u64)]
pub(super) enum Status {
    Due,
    Exempt,
    NoPeerAddress,
    KeyTooLong,
}

/// Who is charged. An address and a text key are never the same subject.
#[derive(Clone, Eq)]
pub(super) struct Subject {
    /// As IPv6, in two halves.
    address: [u64; 2],
    /// [`NO_ADDRESS`] if there is none; then each part after an `@`, with `@` and `\` in it escaped.
    text: SmallVec<[u8; 24]>,
}

impl Charge {
    /// One token from `key`, under the limit's own quota. A constant key makes a global limit.
    #[inline]
    pub fn key(key: impl AsRef<[u8]>) -> Self {
        let mut charge = Self::new(0, Status::Due);
        charge.subject.text.push(NO_ADDRESS);
        charge.and(key)
    }

    /// This limit does not apply to the request.
    #[inline]
    pub fn exempt() -> Self {
        Self::new(0, Status::Exempt)
    }

    /// Narrows the key, as from "this client" to "this client on this route". Different lists of
    /// parts are always different keys.
    pub fn and(mut self, part: impl AsRef<[u8]>) -> Self {
        let (text, part) = (&mut self.subject.text, part.as_ref());
        text.push(b'@');
        for piece in
            part[..part.len().min(MAX_KEY_BYTES + 1)].split_inclusive(|byte| b"@\\".contains(byte))
        {
            match piece {
                [plain @ .., special @ (b'@' | b'\\')] => {
                    text.extend(plain.iter().copied().chain([b'\\', *special]))
                }
                plain => text.extend_from_slice(plain),
            }
        }
        if text.len() > MAX_KEY_BYTES + usize::from(text[0] == NO_ADDRESS) + 1
            && self.status == Status::Due
        {
            self.status = Status::KeyTooLong;
        }
        self
    }

    /// Charges under `quota`, such as the caller's plan. A key whose plan changes keeps its usage.
    #[inline]
    pub fn quota(self, quota: Quota) -> Self {
        Self { quota: Some(quota), ..self }
    }

    /// Charges `cost` tokens in place of one.
    #[inline]
    pub fn cost(self, cost: u64) -> Self {
        Self { cost, ..self }
    }

    #[inline]
    pub(super) fn new(address: u128, status: Status) -> Self {
        let subject =
            Subject { address: [(address >> 64) as u64, address as u64], text: SmallVec::new() };
        Self { subject, quota: None, cost: 1, status, limit: 0 }
    }
}

impl Subject {
    #[inline]
    fn address(&self) -> u128 {
        u128::from(self.address[0]) << 64 | u128::from(self.address[1])
    }

    #[cfg(feature = "redis")]
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        match &self.text[..] {
            [NO_ADDRESS, text @ ..] => text.to_vec(),
            text => [
                std::net::Ipv6Addr::from(self.address()).to_canonical().to_string().as_bytes(),
                text,
            ]
            .concat(),
        }
    }
}

impl Hash for Subject {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u128(self.address());
        if !self.text.is_empty() {
            state.write(&self.text);
        }
    }
}

impl PartialEq for Subject {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        // Comparing two empty slices would still call `memcmp`.
        self.address == other.address
            && (self.text.is_empty() && other.text.is_empty() || self.text == other.text)
    }
}

// The contents are left out, as they are often a secret.
impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subject").finish_non_exhaustive()
    }
}
