//! The bytes that name a key on a store.
//!
//! A key is an optional address as text, and then each part after an `@`, with `@` and `\` in it
//! escaped by a `\`. So an address is never the same key as any text. A quota of a plan adds a `\`
//! and digits, which no escape makes. Keys on Redis outlive a release, so this must not change.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    ops::Range,
};

use smallvec::SmallVec;

/// With an address in front and a plan's suffix behind, this stays within a store's longest key.
pub const MAX_KEY_BYTES: usize = 960;
/// Any address fits, and so do most API keys.
const INLINE_BYTES: usize = 48;

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Key(SmallVec<[u8; INLINE_BYTES]>);

impl Key {
    #[inline]
    pub fn address(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => Self::ipv4(address),
            IpAddr::V6(address) => Self::ipv6(address),
        }
    }

    /// The same text as `Display` gives, which would cost more than the rest of the decision.
    #[inline]
    pub fn ipv4(address: Ipv4Addr) -> Self {
        let pair = |first: u8, second: u8| {
            let (first, first_length) = OCTETS[usize::from(first)];
            let (second, second_length) = OCTETS[usize::from(second)];
            let text = u64::from(first) | u64::from(second) << (8 * first_length);
            (u128::from(text), (first_length + second_length) as usize)
        };
        let [a, b, c, d] = address.octets();
        let ((front, front_length), (back, back_length)) = (pair(a, b), pair(c, d));
        let (text, length) = (front | back << (8 * front_length), front_length + back_length);
        let mut bytes = [0; INLINE_BYTES];
        bytes[..16].copy_from_slice(&text.to_le_bytes());
        let without_last_dot = length - 1;
        Self(SmallVec::from_buf_and_len(bytes, without_last_dot))
    }

    /// The same text as `Display` gives (RFC 5952).
    fn ipv6(address: Ipv6Addr) -> Self {
        let (mut key, groups) = (Self::default(), address.segments());
        let zeros = longest_zeros(&groups);
        if zeros.len() > 1 {
            key.push_groups(&groups[..zeros.start]);
            key.0.extend_from_slice(b"::");
            key.push_groups(&groups[zeros.end..]);
        } else {
            key.push_groups(&groups);
        }
        key
    }

    fn push_groups(&mut self, groups: &[u16]) {
        for (index, &group) in groups.iter().enumerate() {
            if index > 0 {
                self.0.push(b':');
            }
            let digits = group.max(1).ilog2() / 4 + 1;
            for place in (0..digits).rev() {
                self.0.push(b"0123456789abcdef"[usize::from((group >> (4 * place)) & 0xf)]);
            }
        }
    }

    /// Copies no more of a huge part than shows that the key is too long.
    #[inline]
    pub fn push_part(&mut self, part: &[u8]) {
        self.0.push(b'@');
        for &byte in &part[..part.len().min(MAX_KEY_BYTES + 1)] {
            if byte == b'@' || byte == b'\\' {
                self.0.push(b'\\');
            }
            self.0.push(byte);
        }
    }

    pub fn with_suffix(&self, suffix: &[u8]) -> Self {
        let mut key = self.clone();
        key.0.push(b'\\');
        key.0.extend_from_slice(suffix);
        key
    }

    /// The suffix that made this key from `main`.
    pub fn suffix_after(&self, main: &Self) -> &[u8] {
        &self.0[main.0.len() + 1..]
    }

    #[inline]
    pub fn has_address(&self) -> bool {
        self.0.first() != Some(&b'@')
    }

    /// The address and the first `@` do not count.
    #[inline]
    pub fn is_too_long(&self) -> bool {
        let parts = || self.0.iter().skip_while(|&&byte| byte != b'@').skip(1);
        self.0.len() > MAX_KEY_BYTES && parts().count() > MAX_KEY_BYTES
    }
}

impl AsRef<[u8]> for Key {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

// The contents are left out, as they are often a secret.
impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Key").finish_non_exhaustive()
    }
}

/// Each octet's digits and a dot, with the first in the lowest byte, and how many bytes that is.
static OCTETS: [(u32, u32); 256] = {
    let mut table = [(0, 0); 256];
    let mut octet = 0;
    while octet < table.len() {
        let (mut text, mut length, mut rest) = (b'.' as u32, 1, octet as u32);
        while rest > 0 || length == 1 {
            text = (text << 8) | (b'0' as u32 + rest % 10);
            length += 1;
            rest /= 10;
        }
        table[octet] = (text, length);
        octet += 1;
    }
    table
};

/// The first of the longest runs of zeros.
fn longest_zeros(groups: &[u16]) -> Range<usize> {
    let (mut longest, mut start) = (0..0, 0);
    for (index, &group) in groups.iter().enumerate() {
        if group != 0 {
            start = index + 1;
        } else if index + 1 - start > longest.len() {
            longest = start..index + 1;
        }
    }
    longest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_spelled_as_the_standard_library_spells_it() {
        let ipv4 = (0..=255u8).flat_map(|it| [[it; 4], [it, 0, 255 - it, 10]]).map(IpAddr::from);
        let with_zeros = |zeros: u8, value: u16| {
            IpAddr::from([0, 1, 2, 3, 4, 5, 6, 7].map(|at| value * u16::from((zeros >> at) & 1)))
        };
        let values = [1, 0xf, 0x10, 0xabc, 0x1000, 0xffff];
        let ipv6 = (0..=255).flat_map(|zeros| values.map(|value| with_zeros(zeros, value)));
        for address in ipv4.chain(ipv6) {
            let expected = address.to_canonical().to_string();
            assert_eq!(Key::address(address).as_ref(), expected.as_bytes(), "{expected}");
        }
    }
}
