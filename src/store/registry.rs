//! What the limiters of one name share, for as long as any of them lives.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

use super::contract::LimitName;

pub struct Registry<T>(Mutex<HashMap<LimitName, Weak<T>>>);

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Registry<T> {
    pub fn get_or_make(&self, name: &LimitName, make: impl FnOnce() -> T) -> Arc<T> {
        let mut names = self.0.lock();
        if let Some(shared) = names.get(name).and_then(Weak::upgrade) {
            return shared;
        }
        if names.len() == names.capacity() {
            names.retain(|_, shared| shared.strong_count() > 0);
        }
        let shared = Arc::new(make());
        names.insert(name.clone(), Arc::downgrade(&shared));
        shared
    }
}
