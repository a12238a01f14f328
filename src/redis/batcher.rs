//! Sends the requests that pile up behind a call in flight as one script call.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use ahash::AHashMap;
use parking_lot::Mutex;
use redis::{ErrorKind, ServerErrorKind, cluster_routing::Slot};
use smallvec::SmallVec;
use tokio::{sync::oneshot, time::timeout};

use super::{
    connection::Connection,
    error::{RedisLimitError, invalid},
    wire::{self, Answer, Request, Verb},
};

/// The most limits judged in one script call, which keeps it well under a millisecond.
const MAX_BATCH: usize = 128;
/// With two calls in flight, Redis works on one while the client prepares the other.
const USUAL_IN_FLIGHT: usize = 2;
/// Further calls go out only when full, so that a distant server's latency does not cap the rate.
const MAX_IN_FLIGHT: usize = 64;
const MAX_QUEUED: usize = 65_536;

pub type Answers = SmallVec<[Answer; 1]>;
type Outcome = Result<Answers, RedisLimitError>;

pub struct Batcher {
    connection: Box<dyn Connection>,
    is_cluster: bool,
    zero: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// One script call can touch only one slot of a cluster. A single server has one lane.
    lanes: AHashMap<Option<Slot>, Lane>,
    queued: usize,
    /// The latest of any lane's, for a lane that has none yet.
    clock_offset: Option<u64>,
}

#[derive(Default)]
struct Lane {
    queue: VecDeque<Pending>,
    /// In all the requests of the queue.
    parts: usize,
    senders: usize,
    /// A moving average.
    round_trip: Option<Duration>,
    /// What Redis's clock read at `zero`, or a little less, in microseconds.
    clock_offset: Option<u64>,
}

struct Pending {
    request: Request,
    /// Since `zero`.
    deadline: Duration,
    patience: Duration,
    reply: oneshot::Sender<Outcome>,
}

fn unavailable(why: impl Into<Arc<str>>) -> RedisLimitError {
    RedisLimitError::Unavailable(why.into())
}

impl Batcher {
    pub fn new(connection: Box<dyn Connection>, is_cluster: bool) -> Self {
        Self { connection, is_cluster, zero: Instant::now(), state: Mutex::default() }
    }

    pub fn slot(&self, key: &[u8]) -> Option<Slot> {
        self.is_cluster.then(|| Slot::for_key(key))
    }

    /// Runs a request that has at least one part. It answers within `patience`, whatever Redis does.
    pub async fn submit(self: &Arc<Self>, request: Request, patience: Duration) -> Outcome {
        let slot = self.slot(&request.parts[0].key);
        if request.parts[1..].iter().any(|part| self.slot(&part.key) != slot) {
            return invalid(
                "these limits lie in different slots of the cluster; to join them, build them from a store with the same `group`",
            );
        }
        let (reply, outcome) = oneshot::channel();
        if self.enqueue(
            slot,
            Pending { request, deadline: self.zero.elapsed() + patience, patience, reply },
        )? {
            // A task of its own, so that a caller who is cancelled takes nobody else's request along.
            tokio::spawn(Sender { batcher: Arc::clone(self), slot, is_done: false }.run());
        }
        match timeout(patience, outcome).await {
            Ok(Ok(outcome)) => outcome,
            _ => Err(unavailable(format!("no answer within {patience:?}"))),
        }
    }

    /// Returns whether the lane needs another sender.
    fn enqueue(&self, slot: Option<Slot>, pending: Pending) -> Result<bool, RedisLimitError> {
        let state = &mut *self.state.lock();
        if state.queued >= MAX_QUEUED {
            return Err(unavailable(format!("{MAX_QUEUED} requests are already waiting for it")));
        }
        let lane = state.lanes.entry(slot).or_default();
        let full_batches = lane.parts / MAX_BATCH;
        lane.parts += pending.request.parts.len();
        lane.queue.push_back(pending);
        state.queued += 1;
        let needs_sender = lane.senders
            < if lane.parts / MAX_BATCH > full_batches { MAX_IN_FLIGHT } else { USUAL_IN_FLIGHT };
        lane.senders += usize::from(needs_sender);
        Ok(needs_sender)
    }
}

/// Sends one lane's batches until its queue is empty.
struct Sender {
    batcher: Arc<Batcher>,
    slot: Option<Slot>,
    is_done: bool,
}

impl Sender {
    async fn run(mut self) {
        while let Some((batch, clock_offset)) = self.next_batch() {
            let start = self.batcher.zero.elapsed();
            match self.send(&batch, clock_offset, start).await {
                Ok(reply) => self.deliver(batch, &reply, start),
                Err(error) => {
                    batch.into_iter().for_each(|pending| _ = pending.reply.send(Err(error.clone())))
                }
            }
        }
    }

    fn next_batch(&mut self) -> Option<(Vec<Pending>, Option<u64>)> {
        let now = self.batcher.zero.elapsed();
        let state = &mut *self.batcher.state.lock();
        let lane = state.lanes.entry(self.slot).or_default();
        let (mut batch, mut parts) = (Vec::with_capacity(lane.queue.len().min(MAX_BATCH)), 0);
        let is_needed = lane.senders <= USUAL_IN_FLIGHT || lane.parts >= MAX_BATCH;
        while is_needed && parts < MAX_BATCH {
            let Some(pending) = lane.queue.pop_front() else { break };
            (state.queued, lane.parts) =
                (state.queued - 1, lane.parts - pending.request.parts.len());
            // Work that has been done must be settled even if nobody waits for the answer.
            let is_wanted = pending.request.verb == Verb::Settle || !pending.reply.is_closed();
            // In a backlog the oldest request is always about to expire, and would take each batch with it.
            let time_needed = (lane.round_trip.unwrap_or_default() * 2)
                .clamp(pending.patience / 20, pending.patience * 9 / 10);
            if is_wanted && now + time_needed < pending.deadline {
                parts += pending.request.parts.len();
                batch.push(pending);
            }
        }
        self.is_done = batch.is_empty();
        if self.is_done {
            lane.senders -= 1;
            lane.queue.shrink_to(1);
        }
        (!self.is_done).then_some((batch, lane.clock_offset.or(state.clock_offset)))
    }

    async fn send(
        &self,
        batch: &[Pending],
        clock_offset: Option<u64>,
        now: Duration,
    ) -> Result<Vec<u8>, RedisLimitError> {
        let deadlines = || batch.iter().map(|pending| pending.deadline);
        // A frozen server runs what is in its socket when it thaws, so the script checks the deadline
        // too. Until Redis's clock is known, a deadline of zero makes it answer with the time alone.
        let deadline = clock_offset
            .zip(deadlines().min())
            .map_or(0, |(offset, first)| offset + first.as_micros() as u64);
        let call = wire::encode(
            &batch.iter().map(|pending| &pending.request).collect::<Vec<_>>(),
            deadline,
        );
        let patience = deadlines().max().unwrap_or_default().saturating_sub(now);
        match timeout(patience, self.batcher.connection.run(&call)).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(error))
                if !self.batcher.is_cluster
                    && matches!(
                        error.kind(),
                        ErrorKind::Server(ServerErrorKind::Moved | ServerErrorKind::CrossSlot)
                    ) =>
            {
                invalid(
                    "this server is part of a cluster; pass a `ClusterConnection` to `RedisStore::new`",
                )
            }
            Ok(Err(error)) => Err(unavailable(error.to_string())),
            Err(_) => Err(unavailable("no answer in time")),
        }
    }

    fn deliver(&self, mut batch: Vec<Pending>, reply: &[u8], start: Duration) {
        let Some((redis_now, mut answers)) = wire::decode(reply) else { return };
        let mut parts_sent = 0;
        let ran = batch.iter().take_while(|pending| {
            parts_sent += pending.request.parts.len();
            parts_sent <= answers.len()
        });
        let ran = ran.count();
        {
            let now = self.batcher.zero.elapsed();
            let state = &mut *self.batcher.state.lock();
            let lane = state.lanes.entry(self.slot).or_default();
            lane.round_trip = Some(
                lane.round_trip.map_or(now - start, |average| (average * 7 + (now - start)) / 8),
            );
            lane.clock_offset = Some(redis_now.saturating_sub(now.as_micros() as u64));
            state.clock_offset = lane.clock_offset;
            // The script was past its deadline, or stopped early. Those who still have time go again.
            for pending in batch.drain(ran..).rev() {
                (state.queued, lane.parts) =
                    (state.queued + 1, lane.parts + pending.request.parts.len());
                lane.queue.push_front(pending);
            }
        }
        for pending in batch {
            _ = pending
                .reply
                .send(Ok(answers.by_ref().take(pending.request.parts.len()).collect()));
        }
    }
}

impl Drop for Sender {
    /// If its runtime shuts down, the next request must start another sender.
    fn drop(&mut self) {
        if !self.is_done {
            self.batcher.state.lock().lanes.entry(self.slot).or_default().senders -= 1;
        }
    }
}
