//! Plans, handles, lookups, settling and lockouts.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use axum::{Extension, Router, extract::Path, routing};
use futures_util::{FutureExt, future::join_all};
use http::StatusCode;
use rateweir::*;

use crate::{apps::*, support::*};

#[derive(Clone)]
struct TokensUsed(u64);

fn routes(layer: &RateLimitLayer) -> Router {
    async fn status(Path(status): Path<u16>) -> StatusCode {
        tokio::task::yield_now().await;
        StatusCode::from_u16(status).unwrap()
    }
    async fn panics() {
        panic!("the handler fails");
    }
    Router::new()
        .route("/status/{status}", routing::get(status))
        .route("/tokens/{used}", routing::get(async |Path(used)| Extension(TokensUsed(used))))
        .route("/panic", routing::get(panics))
        .route("/hang", routing::get(std::future::pending::<()>))
        .fallback(async || "hello")
        .layer(layer.clone())
}

async fn status(app: &Router, path: &str) -> u16 {
    send(app, request("::1", path)).await.status().as_u16()
}

async fn used(handle: &LimitHandle, charge: &Charge) -> Vec<u64> {
    handle.usage(charge).await.unwrap().iter().map(|usage| usage.used).collect()
}

/// A layer that charges every request to one customer, whose plan can be changed.
struct Customer {
    charge: Arc<Mutex<Charge>>,
    app: Router,
    handle: LimitHandle,
}

impl Customer {
    fn new(store: SharedStore) -> Self {
        let charge = Arc::new(Mutex::new(Charge::exempt()));
        let live = charge.clone();
        let limit = HttpLimit::new("plan", quota("1/s"), move |_| live.lock().unwrap().clone());
        let layer = with(limit).store(store).build().unwrap();
        Self { charge, app: routes(&layer), handle: layer.handle("plan").unwrap() }
    }

    fn moves_to(&self, quotas: &[&str]) -> Charge {
        self.is_charged(Charge::key("ada").plan(&plan(quotas)))
    }

    fn is_charged(&self, charge: Charge) -> Charge {
        *self.charge.lock().unwrap() = charge.clone();
        charge
    }
}

/// Runs a check in memory and on Redis. Its quotas must be too slow to refill meanwhile.
async fn on_each_store(check: impl AsyncFn(SharedStore)) {
    check(MemoryStore::with_clock(ManualClock::new()).into()).await;
    #[cfg(feature = "redis")]
    {
        let redis = redis_server::Server::running();
        check(RedisStore::open(redis.url()).unwrap().timeout(secs(20)).into()).await;
    }
}

#[tokio::test]
async fn usage_follows_a_customer_through_any_change_of_plan() {
    on_each_store(async |store| {
        let ada = Customer::new(store);
        let steps: [(&[&str], &[u64]); 6] = [
            (&["10/month"], &[1]),
            (&["9/day", "20/month"], &[1, 2]),
            (&["20/month", "9/day"], &[3, 2]),
            (&["8/7d", "5/day", "30/month"], &[1, 3, 4]),
            (&["7/day", "8/7d"], &[4, 2]),
            (&["5/month"], &[5]),
        ];
        for (quotas, expected) in steps {
            let charge = ada.moves_to(quotas);
            assert_eq!(status(&ada.app, "/").await, 200, "{quotas:?}");
            assert_eq!(used(&ada.handle, &charge).await, expected, "{quotas:?}");
        }
        assert_eq!(status(&ada.app, "/").await, 429);
    })
    .await;
}

#[tokio::test]
async fn usage_follows_from_one_single_quota_to_another() {
    on_each_store(async |store| {
        let ada = Customer::new(store);
        ada.handle.try_acquire(&Charge::key("ada").quota(quota("5/day")).cost(3)).await.unwrap();
        assert_eq!(used(&ada.handle, &ada.moves_to(&["5/day"])).await, [3]);
        assert_eq!(used(&ada.handle, &ada.moves_to(&["9/7d"])).await, [3]);
    })
    .await;
}

/// One quota is named by itself, and several as a plan.
fn charge_under(quotas: &[&str]) -> Charge {
    match quotas {
        [only] => Charge::key("ada").quota(quota(only)),
        _ => Charge::key("ada").plan(&plan(quotas)),
    }
}

#[tokio::test]
async fn usage_follows_between_a_quota_and_a_list() {
    let steps: [(&[&str], &[u64]); 7] = [
        (&["9/day"], &[1]),
        (&["9/day", "20/month"], &[2, 2]),
        (&["9/day"], &[3]),
        (&["9/day", "20/month"], &[4, 4]),
        (&["20/month"], &[5]),
        (&["20/month", "30/year"], &[6, 6]),
        (&["7/month"], &[7]),
    ];
    for restarts in [false, true] {
        on_each_store(async |store| {
            let mut ada = Customer::new(store.clone());
            for (quotas, expected) in steps {
                if restarts {
                    ada = Customer::new(store.clone());
                }
                let charge = ada.is_charged(charge_under(quotas));
                let before: Vec<_> = expected.iter().map(|used| used - 1).collect();
                assert_eq!(used(&ada.handle, &charge).await, before, "{quotas:?}");
                assert_eq!(status(&ada.app, "/").await, 200, "{quotas:?}");
                assert_eq!(used(&ada.handle, &charge).await, expected, "{quotas:?}");
            }
            assert_eq!(status(&ada.app, "/").await, 429);
        })
        .await;
    }
}

#[tokio::test]
async fn a_spent_quota_stays_spent_through_any_move_until_it_is_reset() {
    let moves: [(&[&str], &[&str]); 6] = [
        (&["3/day"], &["9/h", "3/day"]),
        (&["9/h", "3/day"], &["3/day"]),
        (&["3/day"], &["9/h", "3/month"]),
        (&["3/month"], &["9/h", "3/day"]),
        (&["9/h", "3/day"], &["9/h", "3/month"]),
        (&["9/h", "3/5d"], &["3/5d"]),
    ];
    on_each_store(async |store| {
        for (case, (old, new)) in moves.into_iter().enumerate() {
            for algorithm in [Algorithm::TokenBucket, Algorithm::SlidingLog] {
                let process = |quotas| {
                    let charge = charge_under(quotas);
                    let limit = HttpLimit::new("plan", quota("1/s"), move |_| charge.clone());
                    let store = store.clone().prefix(&case.to_string());
                    let layer = with(limit.algorithm(algorithm)).store(store).build().unwrap();
                    (routes(&layer), layer.handle("plan").unwrap())
                };
                process(old).1.try_acquire(&charge_under(old).cost(3)).await.unwrap();
                assert!(process(new).1.try_acquire(&charge_under(new)).await.is_err());
                assert_eq!(status(&process(new).0, "/").await, 429, "{old:?} to {new:?}");
                process(new).1.reset(&charge_under(new)).await.unwrap();
                assert_eq!(status(&process(new).0, "/").await, 200, "{old:?} to {new:?}");
            }
        }
    })
    .await;
}

#[tokio::test]
async fn a_move_adds_no_usage_to_a_period_that_both_plans_count() {
    let clock = ManualClock::new();
    let ada = Customer::new(MemoryStore::with_clock(clock.clone()).into());
    ada.handle.try_acquire(&charge_under(&["9/day", "99/month"]).cost(9)).await.unwrap();
    clock.advance(secs(86_400));
    ada.handle.try_acquire(&charge_under(&["9/day", "99/month"])).await.unwrap();
    for (quotas, left) in [(&["9/day"][..], 7), (&["9/day", "50/7d"], 6)] {
        assert_eq!(ada.handle.try_acquire(&charge_under(quotas)).await.unwrap().remaining(), left);
    }
}

#[tokio::test]
async fn a_key_that_is_charged_under_two_plans_by_turns_still_refills() {
    let clock = ManualClock::new();
    let ada = Customer::new(MemoryStore::with_clock(clock.clone()).into());
    let mut granted_late = 0;
    for turn in 0..2_000 {
        clock.advance(ms(70));
        let quotas: &[&str] = if turn % 2 == 0 { &["60/min"] } else { &["60/min", "9999/day"] };
        let is_granted = ada.handle.try_acquire(&charge_under(quotas).cost(2)).await.is_ok();
        granted_late += u32::from(is_granted && turn >= 1_000);
    }
    assert!((34..=72).contains(&granted_late), "{granted_late}");
}

#[tokio::test]
async fn a_bare_key_shows_the_quotas_that_it_was_charged_under() {
    let cases: [(&[&str], &[&str]); 4] = [
        (&[], &["0 of 1/s"]),
        (&["9/day burst 5"], &["2 of 9/day burst 5"]),
        (&["30/month", "20/day"], &["4 of 20/day", "4 of 30/month"]),
        (&["40/month", "20/day"], &["6 of 20/day", "6 of 40/month"]),
    ];
    on_each_store(async |store| {
        let (ada, bare) = (Customer::new(store.clone()), Charge::key("ada"));
        let admin = Customer::new(store).handle;
        for (quotas, expected) in cases {
            if !quotas.is_empty() {
                ada.handle.try_acquire(&charge_under(quotas).cost(2)).await.unwrap();
            }
            let usages = admin.usage(&bare).await.unwrap();
            let shown: Vec<_> =
                usages.iter().map(|it| format!("{} of {}", it.used, it.quota)).collect();
            assert_eq!(shown, expected);
        }
        admin.ban(&bare, secs(60)).await.unwrap();
        assert!(admin.usage(&bare).await.unwrap().iter().all(|it| it.remaining == 0));
        admin.reset(&bare).await.unwrap();
        assert_eq!(used(&admin, &charge_under(&["40/month", "20/day"])).await, [0, 0]);
    })
    .await;
}

#[tokio::test]
async fn quotas_of_one_period_are_counted_apart_in_any_order() {
    let ada = Customer::new(MemoryStore::with_clock(ManualClock::new()).into());
    for (quotas, expected) in [
        (["2/h", "60/h burst 9"], 200),
        (["60/h burst 9", "2/h"], 200),
        (["2/h", "60/h burst 9"], 429),
    ] {
        _ = ada.moves_to(&quotas);
        assert_eq!(status(&ada.app, "/").await, expected);
    }
}

#[tokio::test]
async fn a_spent_month_says_when_the_next_starts_and_drains_no_other_quota() {
    let clock = ManualClock::new();
    // Noon on 28 February 2028, a leap year.
    clock.set(secs(1_835_352_000));
    let ada = Customer::new(MemoryStore::with_clock(clock.clone()).into());
    let charge = ada.moves_to(&["100/s", "1/month"]);
    assert_eq!(get(&ada.app, "::1", "/").await, "200 - 1 0 129600");
    assert_eq!(get(&ada.app, "::1", "/").await, "429 129600 1 0 129600");
    assert_eq!(used(&ada.handle, &charge).await, [1, 1]);
    clock.advance(secs(129_600));
    assert_eq!(get(&ada.app, "::1", "/").await, "200 - 1 0 2678400");
}

#[tokio::test]
async fn a_handle_shares_bans_and_resets_the_layers_own_key() {
    on_each_store(async |store| {
        let ada = Customer::new(store);
        let charge = ada.moves_to(&["9/day", "3/month"]);
        assert_eq!(status(&ada.app, "/").await, 200);
        let job = ada.handle.try_acquire(&charge.clone().cost(2)).await.unwrap();
        assert_eq!((job.remaining(), status(&ada.app, "/").await), (0, 429));
        job.settle(1).await.unwrap();
        assert_eq!(used(&ada.handle, &charge).await, [2, 2]);
        ada.handle.reset(&charge).await.unwrap();
        assert_eq!(used(&ada.handle, &charge).await, [0, 0]);

        ada.handle.ban(&charge, secs(3_600)).await.unwrap();
        for quotas in [&["9/day", "3/month"][..], &["7/h", "8/7d"], &["5/min"], &["unlimited"]] {
            let charge = ada.moves_to(quotas);
            let response = send(&ada.app, request("::1", "/")).await;
            let wait: u64 = header(&response, "retry-after").parse().unwrap();
            assert!(response.status() == 429 && (3_500..=3_600).contains(&wait), "{quotas:?}");
            let usages = ada.handle.usage(&charge).await.unwrap();
            assert!(usages.iter().all(|it| it.remaining == 0 && it.pause_left > secs(3_500)));
        }
        ada.handle.unblock(&charge).await.unwrap();
        assert_eq!(status(&ada.app, "/").await, 200);
    })
    .await;
}

#[tokio::test]
async fn a_handle_names_a_client_as_the_layer_groups_it() {
    let layer = with(per_address("5/s")).build().unwrap();
    let (app, handle) = (routes(&layer), layer.handle("client").unwrap());
    for (banned, same_client) in
        [("2001:db8::1", "2001:db8::2"), ("64:ff9b::c000:201", "192.0.2.1")]
    {
        let charge = ClientAddress::peer().charge_for(banned.parse().unwrap());
        handle.ban(&charge, secs(9)).await.unwrap();
        assert_eq!(get(&app, same_client, "/").await, "429 9 5 0 9");
    }
}

#[tokio::test]
async fn mistakes_are_named() {
    let layer = with(global("1/s")).build().unwrap();
    assert!(layer.handle("globl").unwrap_err().to_string().contains(r#"["global"]"#));
    let handle = layer.handle("global").unwrap();
    assert!(
        handle.ban(&Charge::exempt(), secs(1)).await.unwrap_err().to_string().contains("exempt")
    );
    assert!(handle.usage(&Charge::key([0; 961])).await.unwrap_err().to_string().contains("960"));
    assert_eq!(handle.try_acquire(&Charge::exempt()).await.unwrap().remaining(), u64::MAX);
    assert!(Plan::new([]).unwrap_err().to_string().contains("needs a quota"));
    assert!(
        Plan::new(std::iter::repeat(quota("1/s"))).unwrap_err().to_string().contains("at most 8")
    );
}

#[tokio::test]
async fn the_longest_key_fits_with_an_address_and_a_plan() {
    let client = "fff1:fff2:fff3:fff4:fff5:fff6:fff7:fff8".parse().unwrap();
    let charge = ClientAddress::peer().ipv6_prefix(128).charge_for(client).and([b'k'; 960]);
    let charge = charge.plan(&plan(&["1/3660d", "2/3660d"]));
    let handle = with(global("1/s")).build().unwrap().handle("global").unwrap();
    assert_eq!(handle.try_acquire(&charge).await.unwrap().remaining(), 0);
}

#[tokio::test]
async fn a_flood_does_not_reach_the_lookup() {
    on_each_store(async |store| {
        let lookups = Arc::new(AtomicUsize::new(0));
        let count = lookups.clone();
        let plans = HttpLimit::lookup("plan", quota("2/day"), move |request| {
            count.fetch_add(1, Relaxed);
            let is_down = request.uri.path() == "/down";
            async move {
                tokio::task::yield_now().await;
                if is_down { Charge::unavailable() } else { Charge::key("ada") }
            }
        });
        let builder = with(per_address("5/h").local()).limit(plans).limit(global("9/day"));
        let layer = builder.store(store).build().unwrap();
        let app = routes(&layer);
        assert_eq!(status(&app, "/down").await, 503);
        let mut answers = Vec::new();
        for _ in 0..50 {
            let response = send(&app, request("::1", "/")).await;
            answers.push(format!(
                "{} of {}",
                response.status().as_u16(),
                header(&response, "x-ratelimit-limit")
            ));
        }
        assert_eq!(answers[..5], ["200 of 2", "200 of 2", "429 of 2", "429 of 2", "429 of 5"]);
        assert_eq!(lookups.load(Relaxed), 5);
        assert_eq!(used(&layer.handle("global").unwrap(), &Charge::key("all")).await, [2]);
    })
    .await;
}

#[tokio::test]
async fn local_and_shared_limits_pass_together_or_not_at_all() {
    on_each_store(async |store| {
        let builder = || with(per_address("2/day").local()).limit(global("3/day"));
        let layers = [(); 2].map(|()| builder().store(store.clone()).build().unwrap());
        for (instance, expected) in [(0, 200), (0, 200), (0, 429), (1, 200), (1, 429)] {
            assert_eq!(status(&routes(&layers[instance]), "/").await, expected);
        }
        let client = ClientAddress::peer().charge_for("::1".parse().unwrap());
        assert_eq!(used(&layers[1].handle("client").unwrap(), &client).await, [1]);
    })
    .await;
}

fn logins() -> HttpLimit {
    global("3/day").algorithm(Algorithm::SlidingLog).count_if(|status| status == 401)
}

#[tokio::test]
async fn only_failures_count_and_concurrent_guesses_cannot_slip_past() {
    on_each_store(async |store| {
        let app = routes(&with(logins()).store(store).build().unwrap());
        for _ in 0..9 {
            assert_eq!(get(&app, "::1", "/status/200").await, "200 - 3 3 0");
        }
        let guesses = join_all([(); 20].map(|()| status(&app, "/status/401"))).await;
        assert_eq!(guesses.iter().filter(|&&status| status == 401).count(), 3);
    })
    .await;
}

#[tokio::test]
async fn a_grpc_error_counts_as_the_status_that_it_stands_for() {
    let layer = with(logins()).build().unwrap();
    let (head, handle) = (request("::1", "/").into_parts().0, layer.handle("global").unwrap());
    for (code, failures) in [("0", 0), ("16", 1), ("13", 1), ("99", 1), ("", 1), ("16", 2)] {
        let response = http::Response::builder().header("grpc-status", code).body(()).unwrap();
        layer.check(&head).await.unwrap().finish(&mut response.into_parts().0).await;
        assert_eq!(used(&handle, &Charge::key("all")).await, [failures], "after {code:?}");
    }
}

#[tokio::test]
async fn looking_for_earlier_usage_stores_nothing() {
    let ada = Customer::new(MemoryStore::with_clock(ManualClock::new()).into());
    let charge = charge_under(&["9/day"]);
    ada.handle.try_acquire(&charge).await.unwrap();
    ada.handle.unblock(&charge).await.unwrap();
    assert_eq!(used(&ada.handle, &Charge::key("ada")).await, [1]);
    assert_eq!(ada.handle.stats().keys, 1);
}

#[tokio::test]
async fn a_panic_or_a_cancellation_keeps_the_charge_and_frees_the_place() {
    let places = HttpLimit::new("places", quota("1 in flight"), |_| Charge::key("all"));
    let layer = with(logins()).limit(places).build().unwrap();
    let (app, for_task) = (routes(&layer), routes(&layer));
    assert!(tokio::spawn(async move { status(&for_task, "/panic").await }).await.is_err());
    assert_eq!(status(&app, "/hang").now_or_never(), None);
    assert_eq!(status(&app, "/").await, 200);
    assert_eq!(used(&layer.handle("global").unwrap(), &Charge::key("all")).await, [2]);
}

#[tokio::test]
async fn a_handler_reports_the_true_cost_to_the_limit_that_asks() {
    on_each_store(async |store| {
        let pro = plan(&["1000/7d", "5000/month"]);
        let ada = Charge::key("ada").plan(&pro).cost(100);
        let charge = ada.clone();
        let tokens = HttpLimit::new("tokens", quota("1/s"), move |_| charge.clone())
            .settle(|response| response.extensions.get::<TokensUsed>().map(|used| used.0));
        let layer = with(tokens).limit(global("2000/100d")).store(store).build().unwrap();
        let app = routes(&layer);
        for (path, left) in [("/tokens/30", "970"), ("/", "870"), ("/tokens/400", "470")] {
            assert_eq!(
                header(&send(&app, request("::1", path)).await, "x-ratelimit-remaining"),
                left
            );
        }
        assert_eq!(used(&layer.handle("tokens").unwrap(), &ada).await, [530, 530]);
        assert_eq!(used(&layer.handle("global").unwrap(), &Charge::key("all")).await, [3]);
    })
    .await;
}

#[tokio::test]
async fn a_lockout_grows_is_forgiven_and_holds_for_the_right_password() {
    let clock = ManualClock::new();
    let limit = global("1/s").count_if(|status| status == 401);
    let limit = limit.lockout(Lockout::new(secs(60), secs(200)));
    let app = routes(&with(limit).clock(clock.clone()).build().unwrap());
    for (locked_for, then_quiet) in [(60, 0), (120, 0), (200, 200), (60, 0)] {
        assert_eq!(status(&app, "/status/401").await, 401);
        assert_eq!(get(&app, "::1", "/").await, format!("429 {locked_for} 1 0 {locked_for}"));
        clock.advance(secs(locked_for - 1));
        assert_eq!(status(&app, "/").await, 429);
        clock.advance(secs(1 + then_quiet));
    }
}

#[tokio::test]
async fn metrics_count_each_request_once_and_name_no_key() {
    let pro = plan(&["9/s", "2/month"]);
    let plans = HttpLimit::new("plan", quota("1/s"), move |request| {
        Charge::key(request.uri.path()).plan(&pro)
    });
    let layer = with(plans).limit(global("9/s")).build().unwrap();
    let app = routes(&layer);
    for path in ["/secret", "/secret", "/secret", &"/".repeat(961)] {
        status(&app, path).await;
    }
    let text = layer.metrics();
    for line in [
        "# TYPE rateweir_requests_total counter",
        r#"rateweir_requests_total{limit="plan",outcome="allowed"} 2"#,
        r#"rateweir_requests_total{limit="plan",outcome="refused"} 1"#,
        r#"rateweir_requests_total{limit="plan",outcome="failed"} 1"#,
        r#"rateweir_requests_total{limit="global",outcome="allowed"} 2"#,
        r#"rateweir_requests_total{limit="global",outcome="refused"} 0"#,
        r#"rateweir_keys{limit="global"} 1"#,
    ] {
        assert!(text.lines().any(|it| it == line), "{line} is not in\n{text}");
    }
    assert!(!text.contains("secret"));
    let twice = RateLimitLayer::metrics_of([&layer, &layer]);
    assert_eq!(twice.lines().count(), text.lines().count());
    assert!(twice.contains(r#"{limit="plan",outcome="allowed"} 4"#));
}
