//! What a limit keeps back for a joint that is waiting at another limit.

use rateweir::*;

use crate::{support::*, tasks::*};

#[test]
fn a_limit_keeps_back_only_what_is_not_sure_to_refill_in_time() {
    // The time in which four tokens are sure to come back.
    for (algorithm, text, refill) in [
        (Algorithm::SlidingLog, "4/10s", secs(10)),
        // A window's count fades out across the next one.
        (Algorithm::SlidingWindow, "4/10s", secs(20)),
        // Cold, it runs at a third of its rate.
        (WARM_UP, "10/s", ms(1_200)),
    ] {
        for (due, may_pass) in [(refill, true), (refill - NS, false)] {
            each(&[algorithm], quota(text), |shared, clock| {
                let slow =
                    TokenBucket::with_clock(Quota::new(1, due).unwrap(), clock).starting_at(0);
                let _senior = start(Joint::new([(&shared, 4), (&slow, 1)]).acquire());
                assert_eq!(shared.try_acquire(1).is_ok(), may_pass, "due in {due:?}");
            });
        }
    }
}
