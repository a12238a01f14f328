//! The server examples, as processes.

use std::{
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::{Child, Stdio},
};

use axum::body::Body;
use futures_util::future::join_all;
use http::{Request, Response};
use rateweir::Calendar;
use serde_json::{Value, json};

use crate::{apps::header, exchange, fetch, summary, support::*};

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[tokio::test]
async fn it_reloads_its_limits_keeps_usage_and_survives_a_bad_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let save = |plan: &str| {
        let text = format!(
            "\u{feff}trusted_proxies = ['127.0.0.1']\r\n[plans]\r\nfree = '{plan}'\r\n[keys]\r\nknown = 'free'\r\n"
        );
        std::fs::write(file.path(), text).unwrap();
    };
    save("3 per Day");
    let mut command = example("api_server");
    command.args(["--listen", "127.0.0.1:0", "--quota", "2/day", "--config"]).arg(file.path());
    let mut server =
        Running(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
    let greeting = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let address: SocketAddr = greeting.rsplit(' ').next().unwrap().parse().unwrap();
    let mut log = BufReader::new(server.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let remaining = async |name, value| {
        fetch(address, &[(name, value)]).await.headers()["x-ratelimit-remaining"].clone()
    };

    assert_eq!(remaining("x-api-key", "known").await, "2");
    assert_eq!(
        [remaining("x-api-key", "made up").await, remaining("x-api-key", "another").await],
        ["1", "0"]
    );
    assert_eq!(remaining("x-forwarded-for", "203.0.113.1").await, "1");

    save("10/day");
    assert_eq!(log.next().unwrap(), "reloaded the limits");
    assert_eq!(remaining("x-api-key", "known").await, "8");

    save("1,5/s");
    assert!(
        log.next().unwrap().starts_with("keeping the old limits")
            && log.any(|line| line.contains("comma"))
    );
    assert_eq!(remaining("x-api-key", "known").await, "7");

    std::fs::write(file.path(), "").unwrap();
    assert!(log.any(|line| line.contains("the file is empty")));
    assert_eq!(remaining("x-api-key", "known").await, "6");
}

/// Starts a server on a free port, and reads the `N` addresses that it prints.
fn start<const N: usize>(name: &str, arguments: &[&str]) -> (Running, [SocketAddr; N]) {
    let mut command = example(name);
    command.args(["--listen", "127.0.0.1:0"]).args(arguments).stdout(Stdio::piped());
    let mut server = Running(command.spawn().unwrap());
    let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let address = |()| lines.next().unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    (server, [(); N].map(address))
}

async fn call(method: &str, server: SocketAddr, path: &str, body: &str) -> Response<String> {
    let request = Request::builder().method(method).uri(format!("http://{server}{path}"));
    exchange(request.body(Body::from(body.to_owned())).unwrap()).await
}

/// Runs a check on the public and the admin's address, in memory and then on Redis.
async fn on_each_store(config: &str, check: impl AsyncFn(SocketAddr, SocketAddr)) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), config).unwrap();
    let redis = redis_server::Server::running();
    let (path, url) = (file.path().to_str().unwrap(), redis.url());
    let arguments = ["--config", path, "--admin", "127.0.0.1:0", "--redis", &url];
    for arguments in [&arguments[..4], &arguments] {
        let (_server, [public, admin]) = start("api_server", arguments);
        check(public, admin).await;
    }
}

#[tokio::test]
async fn the_admin_sees_and_resets_a_monthly_plan() {
    let config = "[plans]\npro = ['100/day', '2/month']\n[keys]\n'key of/ada' = 'Pro'";
    on_each_store(config, async |public, admin| {
        let (as_ada, path) = ([("x-api-key", "key of/ada")], "/usage/key%20of%2Fada");
        let usage = async || {
            serde_json::from_str::<Value>(call("GET", admin, path, "").await.body()).unwrap()
        };
        for _ in 0..2 {
            assert_eq!(fetch(public, &as_ada).await.status(), 200);
        }
        let now = std::time::UNIX_EPOCH.elapsed().unwrap();
        let rest_of_month = Calendar::MONTH.start_of(Calendar::MONTH.number_at(now) + 1) - now;
        let wait = header(&fetch(public, &as_ada).await, "retry-after");
        assert!(secs(wait.parse().unwrap()).abs_diff(rest_of_month) < secs(10), "{wait}");
        let spent = json!([
            { "quota": "100/day", "used": 2, "remaining": 98 },
            { "quota": "2/month", "used": 2, "remaining": 0 },
        ]);
        assert_eq!(usage().await, spent);

        let metrics = call("GET", admin, "/metrics", "").await.into_body();
        assert!(metrics.contains(r#"{limit="client",outcome="allowed"} 2"#), "{metrics}");
        assert!(metrics.contains(r#"{limit="client",outcome="refused"} 1"#), "{metrics}");
        for (method, server, path) in [
            ("GET", admin, "/usage/unknown"),
            ("DELETE", admin, "/usage/unknown"),
            ("DELETE", public, path),
            ("GET", public, "/metrics"),
        ] {
            assert_eq!(call(method, server, path, "").await.status(), 404, "{method} {path}");
        }

        assert_eq!(call("DELETE", admin, path, "").await.status(), 204);
        assert_eq!(usage().await[1]["used"], 0);
        assert_eq!(fetch(public, &as_ada).await.status(), 200);
    })
    .await;
}

#[tokio::test]
async fn logins_count_only_failures_and_lock_out() {
    on_each_store("anonymous = '100/s'\nlogin = '5/15m'", async |public, _| {
        let login = async |account: &str, password| {
            call("POST", public, &format!("/login/{account}"), password).await
        };
        for _ in 0..20 {
            assert_eq!(login("ada", "correct horse").await.status(), 200);
        }
        let guesses = join_all([(); 30].map(|()| login("ada", "guess"))).await;
        let count = |status| guesses.iter().filter(|it| it.status() == status).count();
        assert_eq!([401, 429].map(count), [5, 25]);
        for spelling in ["ada", "%61da"] {
            let response = login(spelling, "correct horse").await;
            let wait: u64 = header(&response, "retry-after").parse().unwrap();
            assert!(response.status() == 429 && (840..=900).contains(&wait), "{response:?}");
        }
        assert_eq!(login("bob", "correct horse").await.status(), 200);
    })
    .await;
}

#[tokio::test]
async fn one_address_cannot_try_a_password_on_every_account() {
    on_each_store("anonymous = '3/day'", async |public, _| {
        for (account, status) in [("a", 401), ("b", 401), ("c", 401), ("d", 429)] {
            let response = call("POST", public, &format!("/login/{account}"), "guess").await;
            assert_eq!(response.status(), status, "{account}");
        }
    })
    .await;
}

#[tokio::test]
async fn the_sample_file_works_in_memory_and_on_a_cluster() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/api_server/limits.toml");
    let nodes = redis_server::Server::cluster();
    let arguments = ["--config", path, "--redis", &nodes[0].url()];
    for arguments in [&arguments[..2], &arguments] {
        let (_server, [public]) = start("api_server", arguments);
        assert_eq!(summary(&fetch(public, &[("x-api-key", "demo-pro")]).await), "200 - 500 499 1");
    }
}

#[tokio::test]
async fn actix_web_is_limited() {
    let (_server, [address]) = start("actix_server", &["--quota", "1/day"]);
    assert_eq!(summary(&fetch(address, &[]).await), "200 - 1 0 86400");
    let refusal = fetch(address, &[]).await;
    assert_eq!((refusal.status().as_u16(), &**refusal.body()), (429, "too many requests"));
    assert!(refusal.headers().contains_key("retry-after"));
}
