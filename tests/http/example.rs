//! The `api_server` example, as a process.

use std::{
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::{Child, Stdio},
};

use crate::{fetch, support::*};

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
