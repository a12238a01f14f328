//! The layer on a store outside the process.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use rateweir::{
    store::{Replies, Step, Store, StoreFuture},
    *,
};

use crate::{apps::*, summary, support::*};

/// A store that notes the keys of each call, and can be made to fail.
#[derive(Clone, Default)]
struct Remote {
    limits: MemoryStore,
    calls: Arc<Mutex<Vec<Vec<String>>>>,
    fault: Option<StoreError>,
}

impl Store for Remote {
    fn apply<'a>(&'a self, steps: &'a [Step<'a>], timeout: Duration) -> StoreFuture<'a, Replies> {
        let keys = steps.iter().map(|step| String::from_utf8_lossy(step.key).into());
        self.calls.lock().unwrap().push(keys.collect());
        Box::pin(async move {
            tokio::task::yield_now().await;
            match &self.fault {
                Some(fault) => Err(fault.clone()),
                None => self.limits.apply(steps, timeout).await,
            }
        })
    }
}

impl Remote {
    /// On a clock that stands still, so that nothing that this process remembers runs out.
    fn shared(&self) -> SharedStore {
        SharedStore::with_clock(self.clone(), ManualClock::new())
    }
}

#[tokio::test]
async fn keys_on_a_store_are_spelled_as_they_always_were() {
    let remote = Remote::default();
    let layer = with(global("9/s")).store(remote.shared()).build().unwrap();
    let client = |text: &str| ClientAddress::peer().charge_for(text.parse().unwrap());
    for (charge, key) in [
        (Charge::key("ada"), "@ada"),
        (Charge::key("a@b").and("c\\d"), r"@a\@b@c\\d"),
        (client("203.0.113.7"), "203.0.113.7"),
        (client("::ffff:10.0.0.1").and("GET"), "10.0.0.1@GET"),
        (client("2001:db8:0:1::99"), "2001:db8:0:1::"),
    ] {
        layer.handle("global").unwrap().try_acquire(&charge).await.unwrap();
        assert_eq!(remote.calls.lock().unwrap().pop().unwrap(), [key]);
    }
}

#[tokio::test]
async fn a_flood_of_refusals_is_answered_without_the_store() {
    let remote = Remote::default();
    let builder = with(per_address("1/day")).limit(global("9/day"));
    let layer = builder.store(remote.shared()).build().unwrap();
    let request = request("::1", "/").into_parts().0;
    assert!(layer.check(&request).await.is_ok());
    assert!(layer.check(&request).await.is_err());
    for _ in 0..1_000 {
        assert_eq!(layer.check(&request).now_or_never().unwrap().unwrap_err().status(), 429);
    }
    assert_eq!(remote.calls.lock().unwrap().len(), 2);
}

#[tokio::test]
async fn leases_reach_the_layer_for_a_quota_and_for_a_plan() {
    let pro = plan(&["1000000/day", "9000000/month"]);
    for charge in [Charge::key("ada"), Charge::key("ada").plan(&pro)] {
        let (remote, expected) = (Remote::default(), format!("{charge:?}"));
        let limit = HttpLimit::new("plan", quota("1000000/day"), move |_| charge.clone());
        let store = remote.shared().leases(secs(1));
        let app = app(with(limit).limit(global("1000000/day")).store(store));
        for _ in 0..5_000 {
            assert_eq!(send(&app, request("::1", "/")).await.status(), 200);
            tokio::task::yield_now().await;
        }
        let calls = remote.calls.lock().unwrap().len();
        assert!(calls < 250, "{calls} calls for {expected}");
    }
}

#[tokio::test]
async fn a_stores_fault_is_mapped_to_a_status_and_only_the_hook_hears_its_cause() {
    let cause = || Arc::from("host-7 said no");
    for (fault, policy, expected) in [
        (StoreError::Unavailable(cause()), OnOutage::Error, "503 - - - -"),
        (StoreError::Overloaded(cause()), OnOutage::Error, "503 1 - - -"),
        (StoreError::Misconfigured(cause()), OnOutage::Allow, "500 - - - -"),
        (StoreError::Unreadable("host-7".into()), OnOutage::Allow, "500 - - - -"),
    ] {
        let store = Remote { fault: Some(fault), ..Remote::default() }.shared().on_outage(policy);
        let heard = Arc::new(Mutex::new(String::new()));
        let log = heard.clone();
        let hook =
            move |_: &_, decision: &Decision<'_>| *log.lock().unwrap() = format!("{decision:?}");
        let app = app(with(global("9/s")).store(store).on_decision(hook));
        let response = send(&app, request("::1", "/")).await;
        assert_eq!(summary(&response), expected);
        assert!(!response.body().contains("host-7") && heard.lock().unwrap().contains("host-7"));
    }
}

/// A store that answers nothing while it is told to be silent.
#[derive(Clone, Default)]
struct Flaky {
    limits: MemoryStore,
    is_silent: Arc<AtomicBool>,
}

impl Store for Flaky {
    fn apply<'a>(&'a self, steps: &'a [Step<'a>], timeout: Duration) -> StoreFuture<'a, Replies> {
        Box::pin(async move {
            if !self.is_silent.load(Relaxed) {
                return self.limits.apply(steps, timeout).await;
            }
            tokio::time::sleep(timeout).await;
            Err(StoreError::Unavailable("no answer".into()))
        })
    }
}

#[tokio::test(start_paused = true)]
async fn usage_is_carried_over_once_an_outage_has_ended() {
    let flaky = Flaky::default();
    let store =
        SharedStore::with_clock(flaky.clone(), TokioClock::new()).on_outage(OnOutage::Allow);
    let handle = with(global("9/s")).store(store).build().unwrap().handle("global").unwrap();
    handle.try_acquire(&Charge::key("ada").quota(quota("3/day")).cost(3)).await.unwrap();

    let moved = Charge::key("ada").plan(&plan(&["9/s", "3/day"]));
    flaky.is_silent.store(true, Relaxed);
    let start = tokio::time::Instant::now();
    handle.try_acquire(&moved).await.unwrap();
    assert_eq!(start.elapsed(), ms(500));
    flaky.is_silent.store(false, Relaxed);
    tokio::time::sleep(secs(1)).await;
    assert!(matches!(handle.try_acquire(&moved).await, Err(StoreError::Denied(_))));
}

#[tokio::test]
async fn decisions_of_the_outage_policy_are_counted() {
    let remote =
        Remote { fault: Some(StoreError::Unavailable("down".into())), ..Remote::default() };
    let store = remote.shared().on_outage(OnOutage::Local { nodes: 2 });
    let layer = with(global("4/day")).store(store).build().unwrap();
    let request = request("::1", "/").into_parts().0;
    for is_allowed in [true, true, false] {
        assert_eq!(layer.check(&request).await.is_ok(), is_allowed);
    }
    let stats = layer.handle("global").unwrap().stats();
    assert_eq!((stats.allowed, stats.refused, stats.fallback), (2, 1, 3));
}
