//! The lock-free bucket's own source, checked by loom.

use loom::{sync::Arc, thread};

use crate::{
    algorithm::{FullAt, Token},
    clock::ManualClock,
    direct::Front,
    limit::{Manner, ledger::requote},
    quota::Quota,
};

#[path = "atomic.rs"]
#[allow(clippy::duplicate_mod, reason = "compiled a second time against loom's primitives")]
mod atomic;

mod sync {
    use std::sync::atomic::Ordering;

    pub use loom::sync::atomic::{AtomicU64, fence};

    /// loom has no 128-bit atomic. This one holds an index into the values stored so far, so loom
    /// still explores its orderings, and equal values still compare equal.
    #[derive(Debug)]
    pub struct AtomicU128(AtomicU64, std::sync::Mutex<Vec<u128>>);

    impl AtomicU128 {
        pub fn new(value: u128) -> Self {
            Self(AtomicU64::new(0), vec![value].into())
        }

        fn index(&self, value: u128) -> u64 {
            let mut values = self.1.lock().unwrap();
            values.push(value);
            values.iter().position(|&known| known == value).unwrap() as u64
        }

        fn value(&self, index: u64) -> u128 {
            self.1.lock().unwrap()[index as usize]
        }

        pub fn load(&self, order: Ordering) -> u128 {
            self.value(self.0.load(order))
        }

        pub fn store(&self, value: u128, order: Ordering) {
            self.swap(value, order);
        }

        pub fn swap(&self, value: u128, order: Ordering) -> u128 {
            self.value(self.0.swap(self.index(value), order))
        }

        pub fn compare_exchange(
            &self,
            old: u128,
            new: u128,
            success: Ordering,
            failure: Ordering,
        ) -> Result<u64, u64> {
            self.0.compare_exchange(self.index(old), self.index(new), success, failure)
        }
    }
}

type Bucket = Arc<atomic::AtomicBucket>;

/// Tries every interleaving with up to three preemptions.
fn check(test: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(test);
}

fn opened(quota: Quota) -> Bucket {
    let bucket = Bucket::default();
    Front::<Token>::open(&*bucket, &quota, &FullAt(0));
    bucket
}

/// What is left after a grant; `Some(None)` for a refusal, `None` for a lost race or a closed word.
fn take(bucket: &Bucket, cost: u64) -> Option<Option<u64>> {
    let verdict = bucket.take(&Token, &ManualClock::new(), cost, Manner::Try, 1)?;
    Some(verdict.result().ok().map(|granted| granted.remaining()))
}

fn spawn_take(bucket: &Bucket, cost: u64) -> thread::JoinHandle<Option<Option<u64>>> {
    let bucket = bucket.clone();
    thread::spawn(move || take(&bucket, cost))
}

/// What the lock's holder does.
fn under_lock(bucket: &Bucket, old: Quota, new: Quota) {
    let mut state = FullAt(0);
    Front::<Token>::close(&**bucket, &old, &mut state);
    requote(&Token, &old, &new, &mut state, 0);
    Front::<Token>::open(&**bucket, &new, &state);
}

#[test]
fn racing_threads_get_exactly_the_burst() {
    check(|| {
        let bucket = opened(Quota::per_second(2));
        let others = [spawn_take(&bucket, 1), spawn_take(&bucket, 1)];
        let mut answers = vec![take(&bucket, 1)];
        answers.extend(others.map(|other| other.join().unwrap()));
        // Those who lost a race try again.
        answers.iter_mut().for_each(|answer| *answer = answer.or_else(|| take(&bucket, 1)));
        answers.sort();
        assert_eq!(answers, [Some(None), Some(Some(0)), Some(Some(1))]);
    });
}

#[test]
fn no_charge_is_lost_while_the_lock_is_held() {
    check(|| {
        let quota = Quota::per_second(5);
        let bucket = opened(quota);
        let other = spawn_take(&bucket, 2);
        under_lock(&bucket, quota, quota);
        let taken = if other.join().unwrap().is_some() { 2 } else { 0 };
        assert_eq!(take(&bucket, 0), Some(Some(5 - taken)));
    });
}

#[test]
fn a_call_sees_one_quota_or_the_other_and_never_a_mixture() {
    // A cost of zero ends in no compare-and-swap, as a refusal does, so only the version protects it.
    for (used, cost) in [(0, 2), (1, 2), (1, 0)] {
        check(move || {
            let (old, new) = (Quota::per_minute(5), Quota::per_second(9));
            let bucket = opened(old);
            take(&bucket, used);
            let other = spawn_take(&bucket, cost);
            under_lock(&bucket, old, new);
            let answer = other.join().unwrap();
            let left = |burst| Some(Some(burst - used - cost));
            assert!([None, left(5), left(9)].contains(&answer), "{answer:?}");
            let taken = if answer.is_some() { cost } else { 0 };
            assert_eq!(take(&bucket, 0), Some(Some(9 - used - taken)));
        });
    }
}
