//! The two ways in which the table of compact keys holds a key: as it is, or as text in place.
//!
//! A `String` points to its text, so finding one in a large table waits for memory twice. Text that
//! lies in the entry is one wait, and needs no allocation. The benchmark "key-sizes" shows the gain.

use std::{
    borrow::Borrow,
    hash::{BuildHasher, Hash},
};

use castaway::cast;
use smallvec::SmallVec;

use super::entry::Compact;

/// What fills a cache line. It is enough for a UUID or an IPv6 address, and longer text is allocated.
const BYTES_IN_PLACE: usize = 40;

/// A key of type `K`, together with its state.
pub trait StoredKey<K> {
    fn new(key: K, state: Compact) -> Self;

    fn copy_of<Q: ToOwned<Owned: Into<K>> + ?Sized>(key: &Q, state: Compact) -> Self;

    fn is<Q: Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>;

    fn hash(&self, hasher: &impl BuildHasher) -> u64
    where
        K: Hash;

    fn into_key(self) -> K;
}

#[derive(Clone)]
pub struct AnyKey<K> {
    key: K,
    pub state: Compact,
}

/// Only for a `K` of which [`is_string`] holds.
#[derive(Clone)]
#[repr(align(64))]
pub struct TextKey {
    text: SmallVec<[u8; BYTES_IN_PLACE]>,
    pub state: Compact,
}

/// The compiler works this out, and drops the code for the other answer.
#[inline(always)]
pub fn is_string<K>() -> bool {
    cast!(None::<K>, Option<String>).is_ok()
}

/// `None` unless the caller's key is a `str` or a `String`.
#[inline(always)]
fn text_of<Q: ?Sized>(key: &Q) -> Option<&str> {
    cast!(key, &str).ok().or_else(|| cast!(key, &String).ok().map(String::as_str))
}

impl<K> StoredKey<K> for AnyKey<K> {
    fn new(key: K, state: Compact) -> Self {
        Self { key, state }
    }

    fn copy_of<Q: ToOwned<Owned: Into<K>> + ?Sized>(key: &Q, state: Compact) -> Self {
        Self::new(key.to_owned().into(), state)
    }

    #[inline(always)]
    fn is<Q: Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.key.borrow() == key
    }

    fn hash(&self, hasher: &impl BuildHasher) -> u64
    where
        K: Hash,
    {
        hasher.hash_one(&self.key)
    }

    fn into_key(self) -> K {
        self.key
    }
}

impl TextKey {
    fn of(text: &str, state: Compact) -> Self {
        Self { text: SmallVec::from_slice(text.as_bytes()), state }
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.text).expect("the bytes were copied from a string")
    }

    fn to_key<K>(&self) -> K {
        let mut key: Option<K> = None;
        if let Ok(string) = cast!(&mut key, &mut Option<String>) {
            *string = Some(self.as_str().to_owned());
        }
        key.expect("the keys are strings")
    }
}

impl<K> StoredKey<K> for TextKey {
    fn new(key: K, state: Compact) -> Self {
        Self::of(text_of(&key).expect("the keys are strings"), state)
    }

    fn copy_of<Q: ToOwned<Owned: Into<K>> + ?Sized>(key: &Q, state: Compact) -> Self {
        match text_of(key) {
            Some(text) => Self::of(text, state),
            None => <Self as StoredKey<K>>::new(key.to_owned().into(), state),
        }
    }

    #[inline(always)]
    fn is<Q: Eq + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        match text_of(key) {
            Some(text) => *self.text == *text.as_bytes(),
            // A type of the caller's own that a `String` can be borrowed as.
            None => self.to_key::<K>().borrow() == key,
        }
    }

    fn hash(&self, hasher: &impl BuildHasher) -> u64 {
        hasher.hash_one(self.as_str())
    }

    fn into_key(self) -> K {
        self.to_key()
    }
}
