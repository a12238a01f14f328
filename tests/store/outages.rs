use std::{
    fmt,
    sync::{Arc, Mutex},
};

use futures_util::future::join_all;
use rateweir::*;
use tokio::time::sleep;
use tracing::{Event, Metadata, Subscriber, field::Field, span};

use crate::{fake::*, support::*};

const POLICIES: [OnOutage; 4] =
    [OnOutage::Error, OnOutage::Allow, OnOutage::Refuse, OnOutage::Local { nodes: 4 }];

fn under_each_policy(store: &SharedStore, text: &str) -> [SharedLimiter; 4] {
    POLICIES.map(|it| limiter(&store.clone().on_outage(it), &format!("{it:?} {text}"), text))
}

#[tokio::test(start_paused = true)]
async fn policies_decide_and_say_so() {
    let server = Server::new();
    server.fail_with(StoreError::Unavailable);
    let [error, allow, refuse, local] = under_each_policy(&server.node(), "12/day");
    assert!(matches!(error.try_acquire("k", 1).await, Err(StoreError::Unavailable(_))));
    assert!(allow.try_acquire("k", 99).await.unwrap().is_fallback());
    let refusal = denied(refuse.try_acquire("k", 1).await);
    assert_eq!((refusal.is_fallback(), refusal.reason()), (true, Reason::Unavailable));
    assert_eq!(refuse.key("k").available().await.unwrap(), 0);

    assert_eq!(denied(local.try_acquire("k", 4).await).reason(), Reason::Unavailable);
    assert_eq!(denied(local.try_acquire("k", 13).await).reason(), Reason::NeverFits);
    let granted = local.try_acquire("k", 3).await.unwrap();
    assert!(granted.is_fallback() && denied(local.try_acquire("k", 1).await).is_fallback());
    local.key("k").settle(granted, 1).await.unwrap();
    assert_eq!(local.key("k").available().await.unwrap(), 2);
    assert_eq!((local.stats().fallback, local.stats().keys, error.stats().failed), (4, 1, 1));

    let with_local = async |other: &SharedLimiter| {
        SharedJoint::new([(local.key("k"), 1), (other.key("k"), 1)]).try_acquire().await
    };
    assert!(matches!(with_local(&error).await, Err(StoreError::Unavailable(_))));
    assert_eq!(denied(with_local(&refuse).await).index(), 1);
    assert_eq!(with_local(&allow).await.unwrap()[0].remaining(), 1);

    server.recover();
    assert!(!local.try_acquire("k", 12).await.unwrap().is_fallback());
}

#[tokio::test(start_paused = true)]
async fn everything_and_nothing_need_no_store() {
    let server = Server::new();
    server.fail_with(StoreError::Unavailable);
    for open in under_each_policy(&server.node(), "unlimited") {
        assert!(open.try_acquire("k", u64::MAX).await.unwrap().is_fallback());
    }
    for shut in under_each_policy(&server.node(), "0/s") {
        assert_eq!(denied(shut.try_acquire("k", 1).await).retry_after(), None);
        assert_eq!(shut.key("k").available().await.unwrap(), 0);
    }
}

#[tokio::test]
async fn a_local_share_keeps_the_algorithm_and_utc_windows() {
    let server = Server::new();
    server.fail_with(StoreError::Unavailable);
    let store = SharedStore::new(server).on_outage(OnOutage::Local { nodes: 4 });
    let per_key = SharedLimiter::with_algorithm(&store, "n", quota("8/day"), WINDOWS[0]).unwrap();
    let reset_after = per_key.try_acquire("k", 2).await.unwrap().reset_after();
    let end = (SystemClock.now_nanos() / 1_000_000_000 + reset_after.as_secs()) % 86_400;
    assert!(end.min(86_400 - end) < 60, "the window ends {end} s after midnight");
    assert_eq!(per_key.key("new").available().await.unwrap(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_fails_still_holds_in_this_process() {
    let server = Server::new();
    server.fail_with(StoreError::Unavailable);
    let [_, allow, _, local] = under_each_policy(&server.node(), "100/s");
    for per_key in [allow, local] {
        assert!(per_key.key("k").pause(secs(5)).await.is_err());
        assert_eq!(denied(per_key.try_acquire("k", 1).await).reason(), Reason::Paused);
        assert!(per_key.key("k").resume().await.is_err());
        per_key.try_acquire("k", 1).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn overload_never_opens_the_limit() {
    let server = Server::with_latency(ms(100));
    let store = server.node();
    store.check().await.unwrap();
    server.fail_with(StoreError::Overloaded);
    for text in ["100/s", "unlimited"] {
        let [error, others @ ..] = under_each_policy(&store, text);
        assert!(matches!(error.try_acquire("k", 1).await, Err(StoreError::Overloaded(_))));
        for per_key in others.iter().cycle().take(12) {
            assert_eq!(denied(per_key.try_acquire("k", 1).await).reason(), Reason::Unavailable);
        }
    }
    assert!(matches!(store.last_fault(), Some(StoreError::Overloaded(_))));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_was_always_set_up_wrongly_is_an_error_under_any_policy() {
    let server = Server::new();
    let store = server.node();
    let limiters = under_each_policy(&store, "100/s");
    // Reading may be allowed where writing is not.
    limiters[1].key("k").peek(1).await.unwrap();
    for fault in [StoreError::Misconfigured, StoreError::Unavailable] {
        server.fail_with(fault);
        for per_key in &limiters {
            assert!(matches!(per_key.try_acquire("k", 1).await, Err(StoreError::Misconfigured(_))));
        }
        assert!(store.check().await.is_err());
    }

    server.recover();
    store.check().await.unwrap();
    server.fail_with(StoreError::Misconfigured);
    assert!(limiters[1].try_acquire("k", 1).await.unwrap().is_fallback());
    assert!(store.last_fault().unwrap().to_string().contains("set up wrongly: on purpose"));
}

#[tokio::test(start_paused = true)]
async fn a_frozen_store_is_waited_for_three_times_and_used_again_within_a_second() {
    for frozen_for in [0, 130, 700, 20_000] {
        let server = Server::with_latency(ms(1));
        let per_key = limiter(&server.node().on_outage(OnOutage::Allow), "n", "1000/s");
        per_key.try_acquire("k", 1).await.unwrap();
        server.freeze();
        let start = server.now();
        for _ in 0..1_000 {
            assert!(per_key.try_acquire("k", 1).await.unwrap().is_fallback());
        }
        assert_eq!(server.now() - start, ms(1_500));
        sleep(ms(frozen_for)).await;
        assert!(per_key.key("k").try_acquire_now(1).unwrap().unwrap().is_fallback());
        let joint = SharedJoint::new([(per_key.key("a"), 1), (per_key.key("b"), 1)]);
        assert!(joint.try_acquire_now().unwrap().unwrap()[1].is_fallback());

        server.recover();
        sleep(ms(260)).await;
        assert!(!per_key.try_acquire("k", 1).await.unwrap().is_fallback());
        let calls = server.calls();
        sleep(secs(5)).await;
        assert_eq!(server.calls(), calls, "the probes have stopped");
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_spares_other_servers_and_more_patient_callers() {
    let server = Server::new();
    let store = server.node().on_outage(OnOutage::Allow);
    let (hasty, patient) =
        (limiter(&store.clone().timeout(ms(50)), "n", "9/s"), limiter(&store, "n", "9/s"));
    server.state().frozen = Some("far");
    join_all((0..5).map(|_| hasty.try_acquire("far", 1))).await;
    assert!(!hasty.try_acquire("near", 1).await.unwrap().is_fallback());
    assert!(hasty.key("far").try_acquire_now(1).is_some());
    assert!(patient.key("far").try_acquire_now(1).is_none());
}

#[test]
fn a_circuit_closes_even_if_the_runtime_that_probed_it_is_gone() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (server, clock) = (Server::new(), ManualClock::new());
    let store = SharedStore::with_clock(server.clone(), clock.clone()).timeout(ms(2));
    let per_key = limiter(&store, "n", "9/s");
    server.freeze();
    runtime().block_on(async {
        let calls = join_all((0..3).map(|_| per_key.try_acquire("k", 1)));
        tokio::join!(biased; calls, async { clock.advance(ms(2)) });
    });
    server.recover();
    assert!(per_key.key("k").try_acquire_now(1).unwrap().is_err());
    clock.advance(secs(1));
    runtime().block_on(per_key.try_acquire("k", 1)).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_waiter_keeps_its_timeout_and_can_wait_out_an_outage() {
    let server = Server::new();
    let [_, _, refuse, local] = under_each_policy(&server.node(), "4/s");
    server.freeze();
    local.try_acquire("k", 1).await.unwrap();
    let start = server.now();
    assert_eq!(denied(local.key("k").acquire_timeout(1, ms(400)).await).reason(), Reason::TimedOut);
    assert_eq!(server.now() - start, ms(500));
    assert!(local.key("k").acquire(1).await.unwrap().is_fallback());

    let recovery = async {
        sleep(secs(10)).await;
        server.recover();
    };
    assert!(!tokio::join!(refuse.key("k").acquire(1), recovery).0.unwrap().is_fallback());
}

#[derive(Clone, Default)]
pub struct Log(pub Arc<Mutex<Vec<String>>>);

impl Subscriber for Log {
    fn event(&self, event: &Event<'_>) {
        let mut line = event.metadata().level().to_string();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| line += &format!(" {value:?}"));
        self.0.lock().unwrap().push(line);
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[tokio::test(start_paused = true)]
async fn each_outage_is_logged_once() {
    // With a single subscriber, `tracing` lets whichever thread logs first decide for all.
    let _second = tracing::Dispatch::new(Log::default());
    let log = Log::default();
    let _logging = tracing::subscriber::set_default(log.clone());
    let server = Server::new();
    let per_key = limiter(&server.node().on_outage(OnOutage::Allow), "n", "1000/s");
    for _ in 0..2 {
        server.state().fault = Some(StoreError::Unavailable("line\nbreak".into()));
        join_all((0..50).map(|_| per_key.try_acquire("secret", 1))).await;
        server.recover();
        join_all((0..50).map(|_| per_key.try_acquire("secret", 1))).await;
    }
    let outage = [
        r#"WARN a call on the rate limit store failed "the store is unavailable: line\nbreak""#,
        "INFO the rate limit store works again",
    ];
    assert_eq!(*log.0.lock().unwrap(), outage.repeat(2));
}

/// A limiter of the user's own, which refuses once and then asks a shared one.
struct Adapter(SharedLimiter, std::sync::Once);

impl RateLimiter for Adapter {
    fn apply(&self, _: engine::Operation) -> engine::Reply {
        if !self.1.is_completed() {
            self.1.call_once(|| {});
            return Err(Denied::new(Reason::Exhausted, Wait::Now, Balance::default())).into();
        }
        let answer = futures_util::FutureExt::now_or_never(self.0.try_acquire("k", 1)).unwrap();
        answer.map_err(|error| denied(Err::<(), _>(error))).into()
    }

    fn queue(&self) -> Option<engine::WaitQueue<'_>> {
        None
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_was_waited_for_still_says_that_it_is_a_fallback() {
    for (text, is_granted) in [("100/s", true), ("0/s", false)] {
        let server = Server::new();
        server.fail_with(StoreError::Unavailable);
        let store = server.node().on_outage(OnOutage::Local { nodes: 1 });
        let adapter = Adapter(limiter(&store, "api", text), std::sync::Once::new());
        let answer = adapter.acquire_timeout(1, secs(0)).await;
        assert_eq!(answer.is_ok(), is_granted);
        assert!(answer.map_or_else(|it| it.is_fallback(), |it| it.is_fallback()));
    }
}
