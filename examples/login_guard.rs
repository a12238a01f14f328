//! Five failed logins per account in any 15 minutes, cleared by a success.
//!
//! An attempt is charged before the password is checked. Counting failures afterwards would let any
//! number of concurrent guesses through before the first one is counted.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use rateweir::{Algorithm, Denied, KeyedLimiter, QuotaError};

struct Guard {
    attempts: KeyedLimiter<String>,
    passwords_checked: AtomicUsize,
}

impl Guard {
    fn log_in(&self, account: &str, password: &str) -> Result<bool, Denied> {
        // Key by the account as the user database sees it, or "Ada" and "ada" get five tries each.
        let account = account.trim().to_lowercase();
        self.attempts.try_acquire(&account, 1)?;
        let is_right = self.check(password);
        if is_right {
            self.attempts.reset(&account);
        }
        Ok(is_right)
    }

    /// Stands in for a slow password hash.
    fn check(&self, password: &str) -> bool {
        self.passwords_checked.fetch_add(1, Relaxed);
        thread::sleep(Duration::from_millis(20));
        password == "correct horse"
    }
}

fn main() -> Result<(), QuotaError> {
    let attempts = KeyedLimiter::builder("5/15m".parse()?).algorithm(Algorithm::SlidingLog).build();
    let guard = &Guard { attempts, passwords_checked: AtomicUsize::new(0) };

    thread::scope(|scope| {
        for guess in 0..50 {
            scope.spawn(move || guard.log_in("ada", &format!("guess {guess}")));
        }
    });
    let checked = guard.passwords_checked.load(Relaxed);
    println!("of 50 concurrent guesses, {checked} reached the password check");
    assert_eq!(checked, 5);
    if let Err(denied) = guard.log_in("Ada", "one more") {
        println!("ada: {denied}");
    }

    for password in ["a", "b", "c", "d", "correct horse", "e", "f"] {
        let outcome = guard.log_in("bob", password);
        println!("bob tries {password:?}: {outcome:?}");
        assert!(outcome.is_ok(), "the success cleared the four failures");
    }
    Ok(())
}
