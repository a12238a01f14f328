//! Redis servers that live as long as one test, on free loopback ports.

use std::{
    net::TcpListener,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use redis::{FromRedisValue, RedisResult, ToRedisArgs};
use tempfile::TempDir;

pub struct Server {
    pub port: u16,
    bus_port: Option<u16>,
    folder: TempDir,
    process: Option<Child>,
}

/// Ports come from below the range that the system hands out, so no client socket takes one while
/// its server is down.
fn free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let next = || {
        15_000
            + ((std::process::id() % 150 * 100
                + NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
                % 15_000) as u16
    };
    (0..1_000)
        .map(|_| next())
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("a free port")
}

fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(30), "{what} did not come up");
        sleep(Duration::from_millis(10));
    }
}

impl Server {
    /// A port for a server that is not started yet.
    pub fn absent() -> Self {
        Self { port: free_port(), bus_port: None, folder: TempDir::new().unwrap(), process: None }
    }

    pub fn running() -> Self {
        let mut server = Self::absent();
        server.start();
        server
    }

    pub fn cluster() -> [Self; 3] {
        let nodes = [(0, 5460), (5461, 10922), (10923, 16383)].map(|slots| {
            let mut node = Self::absent();
            node.bus_port = Some(free_port());
            node.start();
            node.ask::<()>(("CLUSTER", "ADDSLOTSRANGE", slots));
            node
        });
        for other in &nodes[1..] {
            nodes[0].ask::<()>(("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port));
        }
        wait_until("the cluster", || {
            nodes
                .iter()
                .all(|node| node.ask::<String>(("CLUSTER", "INFO")).contains("cluster_state:ok"))
        });
        nodes
    }

    pub fn start(&mut self) {
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &self.port.to_string()]);
        if let Some(bus_port) = self.bus_port {
            command.args(["--cluster-enabled", "yes", "--cluster-port", &bus_port.to_string()]);
        }
        let process = command.current_dir(&self.folder).stdout(Stdio::null()).spawn();
        self.process =
            Some(process.expect("redis-server must be installed; scripts/test does that"));
        wait_until("redis-server", || self.try_ask::<()>("PING").is_ok());
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    /// `STOP` freezes the server and `CONT` thaws it.
    pub fn signal(&self, name: &str) {
        let command = format!("kill -{name} {}", self.process.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
        sleep(Duration::from_millis(20));
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn ask<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> T {
        self.try_ask(words).unwrap()
    }

    fn try_ask<T: FromRedisValue>(&self, words: impl ToRedisArgs) -> RedisResult<T> {
        redis::Cmd::new().arg(words).query(&mut redis::Client::open(self.url())?.get_connection()?)
    }

    /// A figure from `INFO`, such as `cmdstat_evalsha:calls`.
    pub fn statistic(&self, name: &str) -> f64 {
        let info: String = self.ask(("INFO", "everything"));
        let value = info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([':', '=']));
        value.map_or(0.0, |value| value.split(',').next().unwrap().parse().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
