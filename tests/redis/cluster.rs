use futures_util::future::join_all;
use rateweir::*;

use crate::{
    denied, invalid, limiter,
    support::{redis_server::Server, *},
};

#[tokio::test]
async fn keys_spread_over_a_cluster_and_groups_join() {
    let nodes = Server::cluster();
    let client = redis::cluster::ClusterClient::new(nodes.iter().map(Server::url)).unwrap();
    let store = RedisStore::new(client.get_async_connection().await.unwrap()).timeout(secs(20));

    let per_user = limiter(&store, "user", "2/day");
    let keys: Vec<_> = (0..300).map(|key| format!("{{tag}}{}", key % 100)).collect();
    let grants: Vec<_> = join_all(keys.iter().map(|key| per_user.try_acquire(key, 1))).await;
    assert_eq!(grants.iter().flatten().count(), 200);
    assert!(nodes.iter().all(|node| node.ask::<u64>("DBSIZE") > 10));
    per_user.key(&keys[0]).settle(grants.into_iter().next().unwrap().unwrap(), 0).await.unwrap();
    per_user.reset(&keys[1]).await.unwrap();
    assert_eq!(
        (
            per_user.key(&keys[0]).available().await.unwrap(),
            per_user.key(&keys[1]).available().await.unwrap()
        ),
        (1, 2)
    );

    let global = limiter(&store, "global", "3/day");
    assert!(
        invalid(
            RedisJoint::new([(per_user.key("ada"), 1), (global.key("all"), 1)]).try_acquire().await
        )
        .contains("`group`")
    );

    let grouped = store.clone().group("api");
    let (per_user, global) =
        (limiter(&grouped, "user", "2/day"), limiter(&grouped, "global", "3/day"));
    let call =
        |user| RedisJoint::new([(per_user.key(user), 1), (global.key("all"), 1)]).try_acquire();
    assert!(join_all(["ada", "ada", "bob"].map(call)).await.iter().all(Result::is_ok));
    assert_eq!(
        (denied(call("bob").await).index(), per_user.key("bob").available().await.unwrap()),
        (1, 1)
    );

    let on_one_node = limiter(&crate::store(&nodes[0]).on_outage(OnOutage::Allow), "user", "2/day");
    let outcomes = join_all(keys.iter().map(|key| on_one_node.try_acquire(key, 1))).await;
    assert!(invalid(outcomes.into_iter().next().unwrap()).contains("ClusterConnection"));

    #[cfg(feature = "tower")]
    {
        let limit = |name| HttpLimit::new(name, quota("1/s"), |_| Charge::key("all"));
        let layer = |store| {
            RateLimitLayer::builder().limit(limit("a")).limit(limit("b")).redis(store).build()
        };
        assert!(
            layer(store).unwrap_err().to_string().contains("`group`") && layer(grouped).is_ok()
        );
    }
}
