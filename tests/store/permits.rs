use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
};

use futures_util::{FutureExt, future::join_all};
use rateweir::{engine::Operation, *};
use tokio::time::{sleep, timeout};

use crate::{fake::*, support::*};

async fn used(calls: &SharedLimiter) -> u64 {
    calls.key("k").usage().await.unwrap().used
}

#[tokio::test(start_paused = true)]
async fn a_dropped_permit_frees_its_places_for_the_very_next_call() {
    for store in stores().into_iter().chain([Server::with_latency(ms(3)).node()]) {
        let calls = in_flight(&store, 3);
        let _kept = calls.try_acquire("k", 1).await.unwrap();
        for _ in 0..5 {
            let permit = calls.try_acquire("k", 2).await.unwrap();
            assert_eq!(denied(calls.try_acquire("k", 1).await).reason(), Reason::Busy);
            drop(permit);
        }
        assert_eq!(calls.key("k").available().await.unwrap(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_live_holder_keeps_its_place_and_one_that_is_cut_off_loses_it() {
    let server = Server::new();
    let holder = in_flight(&server.node().permits_lapse_after(secs(3)), 1);
    let other = in_flight(&server.node(), 1);
    let _permit = holder.try_acquire("k", 1).await.unwrap();
    for _ in 0..100 {
        sleep(ms(700)).await;
        assert_eq!(used(&other).await, 1);
    }
    server.fail_with(StoreError::Unavailable);
    sleep(ms(3_001)).await;
    server.recover();
    assert_eq!(used(&other).await, 0);
    sleep(secs(1)).await;
    assert_eq!(used(&other).await, 1, "work that goes on is counted again");
}

#[tokio::test(start_paused = true)]
async fn a_panic_or_a_cancelled_task_frees_the_place() {
    let server = Server::with_latency(ms(1));
    let (calls, other) = (in_flight(&server.node(), 2), in_flight(&server.node(), 2));
    let [panicking, cancelled] = [true, false].map(|panics| {
        let calls = calls.clone();
        tokio::spawn(async move {
            let _permit = calls.try_acquire("k", 1).await.unwrap();
            sleep(ms(if panics { 20 } else { 9_000 })).await;
            panic!("the work failed");
        })
    });
    sleep(ms(10)).await;
    assert_eq!(used(&other).await, 2);
    cancelled.abort();
    assert!(panicking.await.unwrap_err().is_panic());
    sleep(ms(2)).await;
    assert_eq!(used(&other).await, 0);
}

#[tokio::test(start_paused = true)]
async fn places_that_were_granted_to_nobody_are_freed() {
    let server = Server::with_latency(ms(10));
    let calls = in_flight(&server.node(), 1);
    assert!(timeout(ms(15), calls.try_acquire("k", 1)).await.is_err());
    sleep(ms(11)).await;
    assert_eq!(used(&calls).await, 0);

    server.state().loses_replies = true;
    let recovery = async {
        sleep(ms(20)).await;
        server.recover();
        assert_eq!(used(&calls).await, 1);
    };
    assert!(tokio::join!(calls.try_acquire("k", 1), recovery).0.is_err());
    sleep(ms(11)).await;
    assert_eq!(used(&calls).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_release_is_retried_and_then_nothing_more_is_sent() {
    let server = Server::new();
    let (calls, other) = (in_flight(&server.node(), 1), in_flight(&server.node(), 1));
    let permit = calls.try_acquire("k", 1).await.unwrap();
    server.fail_with(StoreError::Overloaded);
    thread::spawn(|| drop(permit)).join().unwrap();
    sleep(ms(100)).await;
    server.recover();
    sleep(ms(100)).await;
    assert_eq!(used(&other).await, 0);
    let calls_made = server.calls();
    sleep(secs(60)).await;
    assert_eq!(server.calls(), calls_made);
}

#[tokio::test(start_paused = true)]
async fn a_keys_own_quota_in_flight_gives_permits_too() {
    for store in stores() {
        let per_key = limiter(&store, "n", "100/s");
        per_key.key("k").set_quota(Quota::in_flight(1)).await.unwrap();
        let permit = per_key.try_acquire("k", 1).await.unwrap();
        denied(per_key.try_acquire("k", 1).await);
        per_key.key("k").settle(permit, 1).await.unwrap();
        per_key.try_acquire("k", 1).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_in_this_process_wakes_a_waiter_at_once_and_one_elsewhere_soon() {
    let server = Server::new();
    let (here, elsewhere) = (in_flight(&server.node(), 1), in_flight(&server.node(), 1));
    for (waiter, held_for, most_late) in
        [(&here, 777, 0), (&elsewhere, 80, 10), (&elsewhere, 9_000, 250)]
    {
        let permit = here.key("k").acquire(1).await.unwrap();
        let (start, calls) = (server.now(), server.calls());
        let work = async {
            sleep(ms(held_for)).await;
            drop(permit);
        };
        tokio::join!(waiter.key("k").acquire(1), work).0.unwrap();
        let late = server.now() - start - ms(held_for);
        assert!(late <= ms(most_late), "{late:?} after {held_for} ms");
        assert!(server.calls() - calls < 160, "the polls back off");
    }
}

#[tokio::test(start_paused = true)]
async fn three_machines_share_eight_places_fairly() {
    let server = Server::with_latency(ms(1));
    let nodes = [(); 3].map(|()| in_flight(&server.node(), 8));
    let (running, done) = (AtomicU64::new(0), [(); 3].map(|()| AtomicU64::new(0)));
    let work = async |worker: usize| {
        while server.now() < secs(20) {
            let _permit = nodes[worker % 3].key("k").acquire(1).await.unwrap();
            assert!(running.fetch_add(1, Relaxed) < 8);
            sleep(ms(190 + worker as u64)).await;
            running.fetch_sub(1, Relaxed);
            done[worker % 3].fetch_add(1, Relaxed);
        }
    };
    join_all((0..30).map(work)).await;
    let done = done.map(AtomicU64::into_inner);
    let most = 8 * 20_000 / 205;
    println!("{done:?} of {most}, {} calls", server.calls());
    assert!(done.iter().sum::<u64>() >= most * 95 / 100, "{done:?} of {most}");
    assert!(done.iter().all(|&count| count > most / 5), "{done:?} of {most}");
}

#[tokio::test(start_paused = true)]
async fn a_joint_holds_no_place_while_it_waits_for_tokens_nor_the_reverse() {
    for store in stores() {
        let (calls, rate) = (in_flight(&store, 1), limiter(&store, "rate", "1/s"));
        let call =
            SharedJoint::new([(calls.key("k"), 1), (rate.key("k"), 1)]).priority(Priority::High);
        rate.try_acquire("k", 1).await.unwrap();
        let meanwhile = async {
            sleep(ms(500)).await;
            let permit = calls.try_acquire("k", 1).await.unwrap();
            sleep(secs(5)).await;
            assert_eq!(used(&rate).await, 0);
            drop(permit);
        };
        let _granted = tokio::join!(call.acquire(), meanwhile).0.unwrap();
        assert_eq!((used(&calls).await, used(&rate).await), (1, 1));
    }
}

#[test]
fn with_no_runtime_a_permit_is_renewed_by_a_thread_and_freed_before_drop_returns() {
    let server = Server::new();
    let calls = in_flight(&server.node().permits_lapse_after(ms(30)), 1);
    let permit = calls.try_acquire("k", 1).now_or_never().unwrap().unwrap();
    let count = |is_it: fn(&&Operation) -> bool| server.state().calls.iter().filter(is_it).count();
    while count(|call| matches!(call, Operation::Renew { .. })) < 2 {
        thread::sleep(ms(5));
    }
    drop(permit);
    assert!(count(|call| matches!(call, Operation::Release { .. })) > 0);
}

#[test]
fn a_permit_may_outlive_its_runtime() {
    let calls = in_flight(&Server::with_latency(ms(1)).node(), 2);
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let permit = runtime().block_on(calls.try_acquire("k", 1)).unwrap();
    drop(permit);
    assert_eq!(runtime().block_on(used(&calls)), 0);
}

#[tokio::test(start_paused = true)]
async fn settling_a_permit_returns_once_the_store_has_freed_it() {
    let server = Server::with_latency(ms(10));
    let (calls, other) = (in_flight(&server.node(), 1), in_flight(&server.node(), 1));
    let permit = calls.try_acquire("k", 1).await.unwrap();
    calls.key("k").settle(permit, 1).await.unwrap();
    server.state().latency = ms(0);
    assert_eq!(used(&other).await, 0);
}
